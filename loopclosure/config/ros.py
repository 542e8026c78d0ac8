"""Settings of the live node."""

from pydantic import Field

from loopclosure.config.section import Section


class RosConfig(Section):
    map_frame: str = Field("map", min_length=1, description="Frame of the corrected trajectory.")
