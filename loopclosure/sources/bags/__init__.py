"""ROS bags.

rosbags deserialises the messages, but its readers refuse cut files, index every message in memory, and sort by time,
which shuffles a recording whose clock was reset. So the containers are walked here, in the order they were written.
"""
