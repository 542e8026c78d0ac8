"""Keyframes as a graph: odometry, the checks that it allows, optimisation and export."""
