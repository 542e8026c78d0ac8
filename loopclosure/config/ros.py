"""Settings of the live node."""

from pydantic import Field

from loopclosure.config.section import Section


class RosConfig(Section):
    camera_info: str | None = Field(
        default=None, description="The `CameraInfo` topic. Unset: the one beside the image's."
    )
    keyframes: str | None = Field(
        default=None, description="A topic whose header stamps name the keyframes. Unset: the node chooses its own."
    )
    history: int = Field(
        default=90, ge=1, le=3000, description="Frames kept for a frontend that names its keyframes after a delay."
    )
    queue: int = Field(
        default=10, ge=1, le=1000, description="Frames that may wait at each step before some are dropped."
    )
    map_frame: str = Field(default="map", min_length=1, description="The frame of corrected poses.")
    optimise: bool = Field(default=True, description="Optimise the graph in the background after new loops.")
    prior_radius: float = Field(
        default=3.0,
        gt=0,
        le=1e6,
        description="The least distance from `/initialpose`, in metres, within which keyframes are searched.",
    )
    publish_tf: bool = Field(default=True, description="Publish the correction on `/tf` as well as on its own topic.")
    tf_lead: float = Field(
        default=0.2,
        ge=0,
        le=60,
        description="Seconds by which the correction on `/tf` is dated ahead of the newest data.",
    )
