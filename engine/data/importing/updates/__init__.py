"""Read files as a change to a stored graph, with the options of its first import."""
