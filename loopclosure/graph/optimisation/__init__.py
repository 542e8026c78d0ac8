"""Robust pose-graph optimisation in SE(3), in Sim(3), or with the tilt held where the odometry knows gravity."""

from loopclosure.graph.optimisation.keyframes import optimised

__all__ = ["optimised"]
