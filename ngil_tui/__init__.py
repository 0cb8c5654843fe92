"""The command line, the dashboard, the Python API, and the jobs that they start."""

__version__ = "0.3.0"
