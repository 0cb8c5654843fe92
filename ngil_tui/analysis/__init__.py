"""Reports, filters, groups of seeds and their statistics. Nothing here draws."""
