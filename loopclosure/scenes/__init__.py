"""The scene classifier."""

from loopclosure.scenes.classifier import UNKNOWN, Scene, SceneClassifier
from loopclosure.scenes.recipe import Recipe

__all__ = ["UNKNOWN", "Recipe", "Scene", "SceneClassifier"]
