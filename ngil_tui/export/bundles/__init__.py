"""Runs packed into one file, for another store."""
