"""Turn cells of text into features. Imports, updates and stored models all do that here."""
