"""What a camera's own past says about its next view: how new it is, and what in it belongs to the place."""

from loopclosure.history.stream import Description, History, Sighting, describe

__all__ = ["Description", "History", "Sighting", "describe"]
