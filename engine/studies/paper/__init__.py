"""Experiment files: a paper's rows, data sets, seeds and searches in one TOML file."""
