"""Option models, from which the flags, the config files and `ngil methods` are all derived."""

from engine.options.base import *  # noqa: F403
from engine.options.training import *  # noqa: F403
