"""Reports PyTorch's allocator statistics and an application's timers to the gpuvitals daemon."""

from ._reporter import Reporter, start

__all__ = ["Reporter", "start"]
