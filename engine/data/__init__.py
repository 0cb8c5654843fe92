"""Graphs in memory, their storage on disk, and the ways to load or import them."""
