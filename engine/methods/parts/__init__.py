"""Losses, batching and sums that the methods are built from."""
