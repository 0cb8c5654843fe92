"""Import a user's own files as a data set."""
