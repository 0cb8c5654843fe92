"""A run's config: resolving it from options, and expanding grids. Importable without torch."""

from engine.config.resolution import keys_of, resolve
from engine.config.run import RunConfig, RunOptions

__all__ = ["RunConfig", "RunOptions", "keys_of", "resolve"]
