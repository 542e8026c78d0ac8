"""Places: which keyframes belong together, what they are called, and where they are in the map."""

from loopclosure.places.goals import find_place, mapped_place
from loopclosure.places.grouping import Places
from loopclosure.places.labels import Labeller, clean_name
from loopclosure.places.tracking import PlaceTracker

__all__ = ["Labeller", "PlaceTracker", "Places", "clean_name", "find_place", "mapped_place"]
