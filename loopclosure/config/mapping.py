"""Settings of loop poses, odometry checks and the map."""

from loopclosure.config.section import Section


class PoseConfig(Section):
    pass


class OdometryConfig(Section):
    pass


class MapConfig(Section):
    pass
