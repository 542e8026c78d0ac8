"""The camera's odometry, from tf, `Odometry` or `PoseStamped` messages of any ROS client library."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera.rigid import inverse, pose_from
from loopclosure.config.recording import SourceConfig
from loopclosure.sources.covariance import CovarianceTrack
from loopclosure.sources.messages import frame_of, stamp_of
from loopclosure.sources.track import EdgeTrack, PoseTrack

CAMERA = "camera"
_BODY_FRAMES = ("base_link", "base_footprint")
# From optical axes to those of a ROS link: x forward, y left, z up.
_LINK_T_OPTICAL = pose_from((0, 0, 0), (-0.5, 0.5, -0.5, 0.5))


class OdometryEdge(NamedTuple):
    """A moving transform from `parent` to `child`. Fixed ones may lie between the `root` and its parent."""

    root: str
    parent: str
    child: str
    track: PoseTrack


class TransformTree:
    """Each frame's pose in its parent. Frame names lose their leading slash."""

    def __init__(self, options: SourceConfig | None = None) -> None:
        self._options = options or SourceConfig()
        self._parents: dict[str, str] = {}
        self._fixed: dict[str, np.ndarray] = {}
        self._tracks: dict[str, EdgeTrack] = {}
        self._robots: dict[str, str] = {}

    def push(self, message: Any, static: bool = False, stamp_ns: int | None = None, robot: str = "") -> None:
        """Take a `TFMessage`. `stamp_ns` stands in for its own stamps.

        Robots may use the same frame names, so a frame stays with the `robot` that gave it first.
        """
        for edge in message.transforms:
            pose = _pose(edge.transform.translation, edge.transform.rotation)
            child = edge.child_frame_id.lstrip("/")
            if pose is None or self._robots.setdefault(child, robot) != robot:
                continue
            self._parents[child] = frame_of(edge)
            if static:
                self._fixed[child] = pose
            else:
                if child not in self._tracks:
                    self._tracks[child] = EdgeTrack(*_limits_ns(self._options))
                self._tracks[child].add(stamp_of(edge) if stamp_ns is None else stamp_ns, pose)

    def rewound(self) -> TransformTree:
        """The same frames with no history, for reading a recording again. Mounts keep their last pose meanwhile."""
        tree = TransformTree(self._options)
        tree._parents, tree._fixed, tree._robots = dict(self._parents), dict(self._fixed), dict(self._robots)
        tree._tracks = {name: track.rewound() for name, track in self._tracks.items()}
        return tree

    def lineage(self, frame: str) -> list[str]:
        """The frame, its parent, and so on up to the root."""
        frames = [frame]
        while frames[-1] in self._parents and self._parents[frames[-1]] not in frames:
            frames.append(self._parents[frames[-1]])
        return frames

    def route(self, origin: str, frame: str) -> tuple[list[str], list[str]] | None:
        """The frames on the way up from each of the two to their common ancestor, without it."""
        first, second = self.lineage(origin), self.lineage(frame)
        common = next((name for name in first if name in second), None)
        return None if common is None else (first[: first.index(common)], second[: second.index(common)])

    def moves(self, origin: str, frame: str) -> bool:
        """Whether the route between two frames has a transform that is not static."""
        return any(name in self._tracks for side in self.route(origin, frame) or () for name in side)

    def is_settled(self, origin: str, frame: str, stamp_ns: int) -> bool:
        """Whether every transform between two frames has come for that time."""
        tracks = (self._tracks.get(name) for side in self.route(origin, frame) or () for name in side)
        return all(track is None or track.is_fixed(stamp_ns) or track.is_settled(stamp_ns) for track in tracks)

    def lookup(self, origin: str, frame: str, stamp_ns: int | None = None) -> np.ndarray | None:
        """`origin_T_frame` at a time, or else the latest. None if a transform that moves is not known for that time."""
        if (route := self.route(origin, frame)) is None:
            return None
        poses = [np.eye(4), np.eye(4)]
        for side, names in enumerate(route):
            for name in names:
                pose = self._tracks[name].pose_at(stamp_ns) if name in self._tracks else self._fixed.get(name)
                if pose is None:
                    return None
                poses[side] = pose @ poses[side]
        return inverse(poses[0]) @ poses[1]

    def between_cameras(self, first: str, second: str) -> np.ndarray | None:
        """The latest pose of one camera in another's optical frame, by the frames that their images name."""
        (origin, origin_is_link), (frame, is_link) = self.optical_frame(first), self.optical_frame(second)
        if (pose := self.lookup(origin, frame)) is None:
            return None
        pose = pose @ _LINK_T_OPTICAL if is_link else pose
        return inverse(_LINK_T_OPTICAL) @ pose if origin_is_link else pose

    def odometry_edge(self, frame: str, fixed_frame: str | None = None) -> OdometryEdge | None:
        """The transform that carries `frame` through the world: the highest that has moved, or else the busiest.

        `odom` is preferred to `map`, whose pose jumps. Other roots could be the robot itself, and must be named.
        """
        frames = self.lineage(frame)
        for word in ("odom", "world", "map") if fixed_frame is None else (fixed_frame,):
            for index, name in enumerate(frames):
                chain = [child for child in reversed(frames[:index]) if child in self._tracks]
                if chain and (word == name or (fixed_frame is None and word in name.lower())):
                    moved = [child for child in chain if self._tracks[child].has_moved]
                    child = moved[0] if moved else max(chain, key=lambda child: self._tracks[child].count)
                    root = name if fixed_frame else self._parents[chain[0]]
                    return OdometryEdge(root, self._parents[child], child, self._tracks[child])
        return None

    def optical_frame(self, image_frame: str) -> tuple[str, bool]:
        """The frame to look up for images that name `image_frame`, and whether it has a link's axes instead."""
        if "optical" in image_frame or "optical" in self._parents.get(image_frame, ""):
            return image_frame, False
        optical = [name for name, parent in self._parents.items() if parent == image_frame and "optical" in name]
        if len(optical) == 1:
            return optical[0], False
        if not image_frame.endswith("link"):
            return image_frame, False
        # Some robots turn a frame called "link" to optical axes; then its y points down, not sideways.
        body = self.body_frame(image_frame)
        pose = self.lookup(body, image_frame) if body else None
        return image_frame, pose is None or pose[2, 1] > -0.5

    def body_frame(self, frame: str) -> str | None:
        """The robot's base, among the frames that carry `frame`."""
        return next((name for name in self.lineage(frame) if name.endswith(_BODY_FRAMES)), None)


class CameraOdometry:
    """The pose of the optical frame of images stamped `image_frame`, for a `Pairer`.

    It follows `Odometry` or `PoseStamped` messages given to `push`, or with `from_tf` the tree itself.
    If `body_frame` is `CAMERA`, the messages' poses are passed on as they are.
    """

    def __init__(
        self,
        tree: TransformTree,
        image_frame: str,
        options: SourceConfig,
        from_tf: bool = False,
        fixed_frame: str | None = None,
    ) -> None:
        self.tree, self.image_frame = tree, image_frame.lstrip("/")
        self.body_frame = options.body_frame and options.body_frame.lstrip("/")
        self._from_tf, self._fixed_frame = from_tf, fixed_frame
        self._track = new_track(options)
        self.covariance = CovarianceTrack(round(options.odometry_gap * 1e9))

    def push(self, message: Any, stamp_ns: int | None = None) -> None:
        self.body_frame = self.body_frame or getattr(message, "child_frame_id", "").lstrip("/")
        if (pose := pose_of_message(message)) is not None:
            stamp_ns = stamp_of(message) if stamp_ns is None else stamp_ns
            self._track.add(stamp_ns, pose)
            self.covariance.push(stamp_ns, pose, message)

    def _edge(self) -> OdometryEdge | None:
        if self._from_tf:
            return self.tree.odometry_edge(self.image_frame, self._fixed_frame)
        body = self.body_frame or self.tree.body_frame(self.image_frame)
        return OdometryEdge("", "", body, self._track) if body else None

    def is_settled(self, stamp_ns: int) -> bool:
        if (edge := self._edge()) is None:
            return self._track.is_settled(stamp_ns)
        optical = self.tree.optical_frame(self.image_frame)[0]
        return edge.track.is_settled(stamp_ns) and self.tree.is_settled(edge.child, optical, stamp_ns)

    def take(self, stamp_ns: int) -> np.ndarray | None:
        edge = self._edge()
        pose = (edge.track if edge else self._track).take(stamp_ns)
        if pose is None or edge is None or (above := self.tree.lookup(edge.root, edge.parent)) is None:
            return None
        pose, body = above @ pose, edge.child
        optical, is_link = self.tree.optical_frame(self.image_frame)
        mount = self.tree.lookup(body, optical, stamp_ns)
        if mount is None:
            return pose if body == CAMERA else None
        return pose @ mount @ _LINK_T_OPTICAL if is_link else pose @ mount


def new_track(options: SourceConfig, capacity: int | None = 20_000) -> PoseTrack:
    return PoseTrack(*_limits_ns(options), capacity)


def _limits_ns(options: SourceConfig) -> tuple[int, int]:
    return round(options.tolerance * 1e9), round(options.odometry_gap * 1e9)


def pose_of_message(message: Any) -> np.ndarray | None:
    """Of an `Odometry` or a stamped pose."""
    given = getattr(message.pose, "pose", message.pose)
    return _pose(given.position, given.orientation)


def _pose(position: Any, turn: Any) -> np.ndarray | None:
    """None for the NaN or all-zero pose that a lost estimator publishes."""
    xyz, quaternion = (position.x, position.y, position.z), (turn.x, turn.y, turn.z, turn.w)
    return pose_from(xyz, quaternion) if math.isfinite(sum(xyz)) and 0.5 < math.hypot(*quaternion) < 2 else None
