"""The loop detector."""

from loopclosure.detector.pipeline import LoopDetector

__all__ = ["LoopDetector"]
