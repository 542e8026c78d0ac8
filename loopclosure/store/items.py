"""What a map holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loopclosure.features import Features
from loopclosure.results import PoseKind

if TYPE_CHECKING:
    from loopclosure.camera import Rig


class Ranges(NamedTuple):
    """How far away each feature is.

    `values` is float32 (n, 2): the inverse distance along the ray, and the inverse of its standard deviation,
    which is 0 where the distance is unknown. `scale_sigma` is the relative error that all distances share.
    `is_swapped` says that stereo worked only with the rig's two cameras swapped; it is not stored.
    """

    values: np.ndarray
    scale_sigma: float
    is_swapped: bool = False


class View(NamedTuple):
    """What one camera saw. `kept` masks a caller's own features, whose indices must not change."""

    features: Features
    ranges: Ranges | None = None
    kept: np.ndarray | None = None

    @property
    def usable(self) -> Features:
        return self.features if self.kept is None else self.features.subset(self.kept)

    def original(self, indices: np.ndarray) -> np.ndarray:
        """From indices into `usable` to indices into `features`."""
        return indices if self.kept is None else np.flatnonzero(self.kept).astype(np.int32)[indices]


@dataclass(frozen=True, eq=False)
class Observation:
    """A frame reduced to what the detector needs of it. `digest` stands for its content."""

    views: tuple[View, ...]
    digest: int
    attachments: dict[str, bytes] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)


class Bridge(NamedTuple):
    """What the images showed across a jump or a stall: the body in that of the keyframe so many keys back."""

    keys_back: int
    pose: np.ndarray
    covariance: np.ndarray


class Odometry(NamedTuple):
    """An odometry pose. A segment lasts from one reset to the next, and has the key of its first keyframe.

    `travelled` and `turned` (radians) add up from the start of the segment, and so do the pose's errors: the random
    `covariance`, 6x6, and the systematic `drift`, 6 x k. `step_covariance` is what the caller gave for the step since
    the previous keyframe. A segment's first pose may have a `bridge` to the one before. Format 1 has none of the four.
    """

    pose: np.ndarray
    segment: int
    travelled: float
    turned: float
    covariance: np.ndarray | None = None
    drift: np.ndarray | None = None
    step_covariance: np.ndarray | None = None
    bridge: Bridge | None = None


class Keyframe(NamedTuple):
    """Keys only grow, and camera c's view has the key `key + c`.

    `pose` is the body in the frame `origin`: the odometry frame of the oldest segment that loops join it to.
    """

    key: int
    session: int
    id: int
    stamp_ns: int | None
    digest: int
    cameras: int
    redundancy: float = 0.0
    covisible: tuple[int, ...] = ()
    odometry: Odometry | None = None
    pose: np.ndarray | None = None
    origin: int | None = None

    @property
    def view_keys(self) -> range:
        return range(self.key, self.key + self.cameras)


class Link(NamedTuple):
    """A loop between two keyframe keys. Metric and similarity loops have the query body's pose in the match body.

    A loop that was stored in format 1 has no `probability`.
    """

    query: int
    match: int
    score: float
    inliers: int
    confirmed_by: str
    kind: PoseKind | None = None
    pose: np.ndarray | None = None
    covariance: np.ndarray | None = None
    scale: float = 1.0
    scale_sigma: float = 0.0
    query_camera: int = 0
    match_camera: int = 0
    probability: float | None = None

    @property
    def view_keys(self) -> tuple[int, int]:
        return self.query + self.query_camera, self.match + self.match_camera


class Session(NamedTuple):
    """One opening of a map that added keyframes. `up` is the odometry's up direction, if it knows gravity.

    The last three fields are what the images showed of the set-up: the factor that repairs the unit of the stored
    ranges, the first camera's pose on the odometry's body if that is not the rig's, and whether the intrinsics fit.
    """

    name: str | None
    rig: Rig | None
    up: tuple[float, float, float] | None = None
    monocular: bool = False
    range_scale: float = 1.0
    mount: tuple[tuple[float, ...], ...] | None = None
    has_true_intrinsics: bool = True

    def body_T_camera(self, camera: int = 0) -> np.ndarray:
        """Without any mount, the body is the first camera."""
        if self.rig is None:
            return np.eye(4)
        mount = self.rig.body_T_camera if self.mount is None else np.array(self.mount)
        return self.rig.first_T_cameras[camera] if mount is None else mount @ self.rig.first_T_cameras[camera]


class Playback(NamedTuple):
    """A stored keyframe as the arguments of `LoopDetector.add`."""

    session: int
    id: int
    stamp_ns: int | None
    observation: Observation
    odometry: np.ndarray | None
    odometry_reset: bool
    covisible: tuple[int, ...]
    odometry_covariance: np.ndarray | None
