"""From accepted matches to loops: their poses, and whether the odometry can explain them."""
