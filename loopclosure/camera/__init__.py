"""Camera models behind one pixel-to-bearing interface, and the files that describe them."""

from loopclosure.camera.calibration import load_calibration
from loopclosure.camera.models import Camera, Equirectangular, Fisheye, Omni, Pinhole
from loopclosure.camera.rig import Rig, camera_from_dict

__all__ = ["Camera", "Equirectangular", "Fisheye", "Omni", "Pinhole", "Rig", "camera_from_dict", "load_calibration"]
