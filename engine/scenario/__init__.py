"""Turn a graph and a protocol into a stream of tasks. Only this package reads the setting."""
