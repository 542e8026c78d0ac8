"""The live node, for ROS 1 and ROS 2."""
