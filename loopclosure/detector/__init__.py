"""The loop detector."""

from loopclosure.detector.api import LoopDetector

__all__ = ["LoopDetector"]
