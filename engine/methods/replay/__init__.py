"""The parts of experience replay: node selection, the buffer and optional re-weighting."""
