"""Read each file format into tables of text. The format is detected from the content."""
