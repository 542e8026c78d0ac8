"""A rendered world with exact poses and depth, for the demo and for tests."""

from loopclosure.synthetic.paths import pose_at
from loopclosure.synthetic.renderer import Rendering
from loopclosure.synthetic.rooms import one_way, poster_rooms, storeys, two_laps
from loopclosure.synthetic.walk import Walk, default_camera
from loopclosure.synthetic.warehouses import aisle_pose, warehouse

__all__ = [
    "Rendering",
    "Walk",
    "aisle_pose",
    "default_camera",
    "one_way",
    "pose_at",
    "poster_rooms",
    "storeys",
    "two_laps",
    "warehouse",
]
