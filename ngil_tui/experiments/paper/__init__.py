"""Run an experiment file, and write its folder."""
