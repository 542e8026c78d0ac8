"""Camera models behind one pixel-to-bearing interface, and the files that describe them."""

from loopclosure.camera.formats import load_calibration
from loopclosure.camera.models import Camera, DoubleSphere, Equirectangular, ExtendedUnified, Fisheye, Omni, Pinhole
from loopclosure.camera.rig import Rig, camera_from_dict

__all__ = [
    "Camera",
    "DoubleSphere",
    "Equirectangular",
    "ExtendedUnified",
    "Fisheye",
    "Omni",
    "Pinhole",
    "Rig",
    "camera_from_dict",
    "load_calibration",
]
