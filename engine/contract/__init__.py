"""The checks that every method must pass, whether it is built in or a plugin."""
