"""What counts as a loop: labels for pairs of frames, and where a trajectory returns."""

from loopclosure.truth.labels import Label, Truth

__all__ = ["Label", "Truth"]
