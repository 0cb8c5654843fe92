"""From a graph and a protocol to a stream of tasks. Only this package looks at the setting."""
