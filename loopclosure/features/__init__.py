"""Local features and the kernels that compare them."""

from loopclosure.features.container import Features

__all__ = ["Features"]
