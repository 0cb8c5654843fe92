"""Components that the methods are built from: batching, losses, and the parts of ridge."""
