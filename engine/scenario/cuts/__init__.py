"""The ways to cut a graph into tasks, one in each file."""
