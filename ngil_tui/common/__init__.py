"""Helpers that every other layer may import. They need only the standard library."""
