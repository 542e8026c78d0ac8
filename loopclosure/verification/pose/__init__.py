"""The pose between two views, from bearing vectors and whatever distances are known."""

from loopclosure.verification.pose.estimation import Estimate, estimate_pose, scene_distance
from loopclosure.verification.pose.rays import rays_of

__all__ = ["Estimate", "estimate_pose", "rays_of", "scene_distance"]
