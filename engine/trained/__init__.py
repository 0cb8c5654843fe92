"""Predicting with a stored model, and continuing to train it on new data."""
