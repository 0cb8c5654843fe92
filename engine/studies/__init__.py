"""The papers' tables and studies: which runs each needs, and how their results are analysed."""
