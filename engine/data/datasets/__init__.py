"""The named data sets: their downloads, readers and generators."""
