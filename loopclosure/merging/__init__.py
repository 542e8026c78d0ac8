"""Offline jobs that make a new map from old ones. The old ones never change."""

from loopclosure.merging.copying import reindex_map
from loopclosure.merging.crossing import merge_maps

__all__ = ["merge_maps", "reindex_map"]
