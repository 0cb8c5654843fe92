"""Users' Python files, which give a method, a data set, the tasks or a metric: the plugins."""
