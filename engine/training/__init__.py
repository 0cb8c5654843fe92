"""The task loop, checkpoints and memory estimates."""
