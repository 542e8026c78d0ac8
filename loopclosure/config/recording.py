"""Settings for reading recordings and choosing keyframes."""

import re
from typing import Literal

from pydantic import Field, field_validator

from loopclosure.config.section import Section

QuaternionOrder = Literal["xyzw", "wxyz"]


class SourceConfig(Section):
    topic: str | None = Field(default=None, description="The camera's topic in a bag. Found if there is one camera.")
    times: str | None = Field(default=None, description="A file with each frame's time.")
    camera: str | None = Field(default=None, description="A calibration file, or `none` to ignore the recording's own.")
    depth: str | None = Field(
        default=None,
        description="A folder or topic of depth images, or `none`. A folder's must be registered to the camera.",
    )
    right: str | None = Field(default=None, description="A folder or topic of right stereo images, or `none`.")
    side_by_side: bool | None = Field(
        default=None,
        description="Whether each image holds both views of a stereo pair. Unset: yes if the calibration fits a half.",
    )
    odometry: str | None = Field(default=None, description="A pose file, a topic, `tf`, `tf:FIXED_FRAME` or `none`.")
    quaternion_order: QuaternionOrder | None = Field(
        default=None, description="`xyzw` or `wxyz`, for a pose file that does not show its order."
    )
    body_frame: str | None = Field(
        default=None, description="The tf frame whose pose the odometry gives, or `camera` for the optical frame."
    )
    frontend: str | None = Field(
        default=None,
        description="`vins` or `openvins`, to take keyframes, poses and landmarks from; or `vins:/NAMESPACE`.",
    )
    start: float | None = Field(
        default=None,
        ge=0,
        le=1e9,
        description="Skip this many seconds from the first frame (frames, if there are no times).",
    )
    end: float | None = Field(default=None, ge=0, le=1e9, description="Stop this many seconds after the first frame.")
    depth_scale: float | None = Field(
        default=None,
        gt=0,
        description="Units per metre of depth. Unset: 1 for floats; for integers the recording's own, else 1000.",
    )
    rectified: bool | None = Field(
        default=None,
        description="Whether the images are already rectified. Unset: yes if their topic's name says `rect`.",
    )
    tolerance: float = Field(
        default=0.02,
        ge=0,
        le=10,
        description="Seconds by which a depth or right image's stamp may differ from the image's.",
    )
    odometry_gap: float = Field(
        default=2.0,
        gt=0,
        le=1e6,
        description="The longest gap in odometry, in seconds, across which poses are interpolated.",
    )

    @field_validator("frontend")
    @classmethod
    def _known_frontend(cls, given: str | None) -> str | None:
        if given is None or given.strip().lower() == "none":
            return None
        name, colon, namespace = given.partition(":")
        name = re.sub(r"[-_ ]|fusion|mono", "", name.lower())
        if name not in ("vins", "openvins"):
            raise ValueError("it must be vins or openvins, or one of them with :/NAMESPACE")
        return name + colon + namespace.strip()


class SelectionConfig(Section):
    every_frame: bool = Field(default=False, description="Make every frame a keyframe.")
    shift: float = Field(
        default=0.05,
        ge=0.01,
        le=0.2,
        description="How far the view moves between keyframes, as a share of the image's width.",
    )
