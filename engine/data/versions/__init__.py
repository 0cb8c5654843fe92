"""The versions of an imported graph: the first one, and a change for each update."""
