"""Settings of loop poses, odometry checks and the map."""

from typing import Literal

from pydantic import Field

from loopclosure.config.section import Section


class PoseConfig(Section):
    monocular: bool = Field(
        default=False,
        description="The scale of 3D points and odometry is arbitrary and drifts, so loops get similarities.",
    )
    depth_along_ray: bool = Field(
        default=False,
        description="Depth images hold the distance along each ray, not along z. A 360 camera's always do.",
    )
    max_rotation_sigma: float = Field(
        default=0.9, gt=0, le=30, description="Largest standard deviation of a reported rotation, in degrees."
    )
    max_translation_sigma: float = Field(
        default=0.02,
        gt=0,
        le=1,
        description="The same for a metric translation, as a share of the distance to the scene.",
    )
    max_direction_sigma: float = Field(default=4.0, gt=0, le=30, description="The same for a direction, in degrees.")


class OdometryConfig(Section):
    check: bool = Field(default=True, description="Reject loops that contradict the odometry or each other.")
    drift: float = Field(default=0.15, gt=0, description="Largest credible position error, as a share of the path.")
    turn_drift: float = Field(
        default=0.1, gt=0, description="Largest credible rotation error, as a share of all turning."
    )
    degrees_per_metre: float = Field(
        default=0.5, ge=0, description="Further credible rotation error per metre of path."
    )
    view_distance: float = Field(
        default=50.0,
        gt=0,
        description="Metres between two cameras that may see one place, where the images cannot tell.",
    )
    gravity_aligned: bool = Field(
        default=False, description="The odometry knows which way is up, as one with an IMU does."
    )
    up_axis: Literal["x", "y", "z", "-x", "-y", "-z"] = Field(
        default="z", description="The odometry's axis that points up."
    )
    max_tilt: float = Field(default=5.0, gt=0, le=90, description="Degrees by which a loop may tilt gravity.")

    @property
    def up(self) -> tuple[float, float, float]:
        sign = -1.0 if self.up_axis.startswith("-") else 1.0
        x, y, z = (sign if self.up_axis.endswith(axis) else 0.0 for axis in "xyz")
        return x, y, z


class MapConfig(Section):
    max_keyframes: int | None = Field(
        default=None, ge=2, description="Beyond this many keyframes, drop the most redundant. No limit by default."
    )
    optimise_on_close: bool = Field(
        default=True, description="Store corrected poses when a map file with new loops closes."
    )
