"""Turn columns of text, categories and numbers into features, alike for every batch."""
