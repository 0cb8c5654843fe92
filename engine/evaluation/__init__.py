"""Views, scoring and the metrics."""
