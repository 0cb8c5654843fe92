"""The continual learning methods, one in each file, and the base classes that they share."""
