"""Estimates of a backbone's peak memory, in bytes.

The constant factors count the copies of an array that exist at the peak.
"""

from engine.options import BACKBONES, BackboneOptions
from engine.scenario.extent import Extent, Size

_FLOAT_BYTES = 4
_ENTRY_BYTES = 8
WEIGHT_BYTES = 6 * _FLOAT_BYTES
"""Bytes per weight: its value, its gradient, Adam's two moments and two checkpoint copies."""


def weight_bytes(options: BackboneOptions, extent: Extent) -> int:
    """Estimate the bytes of the weights, with their gradients and optimiser state."""
    inputs = extent.features + options.hidden * (options.layers - 1)
    return WEIGHT_BYTES * inputs * options.hidden * (2 if options.backbone == "sage" else 1)


def step_bytes(options: BackboneOptions, extent: Extent, batch: int | None = None) -> int:
    """Estimate the bytes of one training step on `batch` nodes, or on a whole task if None."""
    size, hidden, built_in = extent.trained, options.hidden, options.backbone in BACKBONES
    if batch and options.fanout and built_in:
        reached = batch * (options.fanout + 1) ** options.hops
        size = Size(min(size.nodes, reached), min(size.entries, reached))
    inputs = 3 * extent.row_bytes if built_in else 2 * _FLOAT_BYTES * extent.features
    per_entry = 2 * _ENTRY_BYTES
    if options.backbone == "gat" or not built_in:
        per_entry += 2 * _FLOAT_BYTES * hidden
    per_node = inputs + 3 * _FLOAT_BYTES * hidden * options.layers
    return size.nodes * per_node + size.entries * per_entry * options.hops


def inference_bytes(options: BackboneOptions, extent: Extent) -> int:
    """Estimate the bytes of inference, which holds two hidden layers and the logits at once."""
    return extent.whole.nodes * _FLOAT_BYTES * (2 * options.hidden + extent.classes)
