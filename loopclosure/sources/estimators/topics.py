"""The topics that each estimator publishes, and finding their namespace."""

from collections.abc import Collection
from posixpath import commonpath
from typing import Any, NamedTuple

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.tf import CAMERA


class EstimatorTopics(NamedTuple):
    """`pose` is the IMU's at an image's stamp, `mount` the camera in the IMU's frame, and `odometry` the newest pose.

    Unless it `names_keyframes`, the estimator gives a `pose` for every image that it tracks.
    """

    pose: str
    landmarks: str
    mount: str
    odometry: str
    intrinsics: str | None
    names_keyframes: bool

    def under(self, namespace: str) -> "EstimatorTopics":
        names: dict[str, Any] = {key: namespace + name for key, name in self._asdict().items() if isinstance(name, str)}
        return self._replace(**names)


_ESTIMATORS = {
    "vins": EstimatorTopics("keyframe_pose", "keyframe_point", "extrinsic", "odometry", None, True),
    "openvins": EstimatorTopics("loop_pose", "loop_feats", "loop_extrinsic", "odomimu", "loop_intrinsics", False),
}


def wanted_topic(options: SourceConfig) -> str:
    """The pose topic as far as `options.frontend` gives its name, for messages."""
    name, _, namespace = str(options.frontend).partition(":")
    return f"{namespace.rstrip('/') or '...'}/{_ESTIMATORS[name].pose}"


def estimator_among(topics: Collection[str]) -> str | None:
    """The value for `--frontend` that some of these `Odometry` topics would answer to."""
    names = {topic.rpartition("/")[2] for topic in topics}
    return next((name for name, known in _ESTIMATORS.items() if {known.pose, known.mount} <= names), None)


def find_estimator(options: SourceConfig, topics: Collection[str], camera: str) -> EstimatorTopics | None:
    """Among `Odometry` topics. Of several estimators, it is the one that shares the most namespace with the camera."""
    if options.body_frame not in (None, CAMERA):
        raise SourceError("--frontend gives the mount, so --body-frame can only be camera")
    name, is_named, namespace = str(options.frontend).partition(":")
    relative = _ESTIMATORS[name]
    found = [topic.removesuffix(relative.pose) for topic in topics if topic.rpartition("/")[2] == relative.pose]
    if is_named:
        found = [one for one in found if one.strip("/") == namespace.strip("/")]
    shared = [len(commonpath([one.strip("/"), camera.strip("/")])) for one in found]
    nearest = [one for one, parts in zip(found, shared, strict=True) if parts == max(shared)]
    if len(nearest) > 1:
        choices = ", ".join(f"{name}:{one.rstrip('/') or '/'}" for one in nearest)
        raise SourceError(f"there are several estimators; choose with --frontend: {choices}")
    return relative.under(nearest[0]) if nearest else None
