"""Graph neural networks, and the sparse operators that they are built on."""
