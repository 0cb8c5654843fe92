"""The dashboard's screens, one in each file."""
