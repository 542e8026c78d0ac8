"""The keyframes of a detector: their store, and the indices that are kept in step with it."""

from loopclosure.map.keyframe_map import UNSTORED, CameraView, KeyframeMap, require_vocabulary

__all__ = ["UNSTORED", "CameraView", "KeyframeMap", "require_vocabulary"]
