"""Where a bag's odometry comes from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.bags.bag import BagReader
from loopclosure.sources.bags.transforms import RobotTransforms
from loopclosure.sources.message_types import POSE_KINDS, TF
from loopclosure.sources.tf import CAMERA, CameraOdometry, TransformTree
from loopclosure.sources.topics import resolve, words

_NOT_ODOMETRY = {"goal", "initialpose", "target", "setpoint", "truth", "groundtruth", "gt", "gps", "vicon", "mocap"}


@dataclass(frozen=True)
class OdometryPlan:
    """`topic` is None for tf alone. Unless `is_carried` to the optical frame, poses are passed on as they are."""

    topic: str | None
    tf_topics: list[str]
    description: str
    is_carried: bool
    start: Callable[[], CameraOdometry]


def moving_frame(
    tree: TransformTree, image_frame: str, topic: str, stated: str, has_mount: bool, is_named: bool
) -> str:
    """The one rule for mounts: the tf frame whose pose a topic gives, or `CAMERA` if its poses pass as they are.

    tf comes first, then the calibration's mount. `stated` is the body that the user or the messages name, if any.
    """
    body = stated or tree.body_frame(image_frame)
    if body and tree.route(body, tree.optical_frame(image_frame)[0]) is not None:
        return body
    if body != CAMERA and not ((is_named or stated) if has_mount else (is_named and not stated)):
        raise SourceError(
            f"tf does not lead from {f'{body!r}' if body else 'the body'} of {topic} to the camera's frame "
            f"'{image_frame}'; if it is the camera's own pose, pass --body-frame camera"
        )
    return CAMERA


class OdometryFinder:
    def __init__(
        self, bag: BagReader, transforms: RobotTransforms, image_frame: str, options: SourceConfig, has_mount: bool
    ) -> None:
        self._bag, self._image_frame, self._options, self._has_mount = bag, image_frame, options, has_mount
        self._transforms = transforms

    @property
    def tree(self) -> TransformTree:
        return self._transforms.tree

    @property
    def _which_robot(self) -> str:
        choices = ", ".join(f"{robot}tf" for robot in self._transforms.rivals)
        return f"several robots have a tf; choose with --odometry: {choices}"

    def named(self, name: str) -> OdometryPlan | None:
        """The plan for a topic, `tf` or `tf:FRAME`; None if the name is none of those."""
        if topic := resolve(name, self._bag.of_kind(*POSE_KINDS)):
            return self._from_topic(topic, is_named=True)
        source, _, fixed_frame = name.partition(":")
        if source.strip("/") != "tf" and not resolve(source, self._bag.of_kind(TF)):
            return None
        if plan := self._from_tf(fixed_frame.lstrip("/") or None):
            return plan
        if self._transforms.is_undecided:
            raise SourceError(self._which_robot)
        frames = " < ".join(self.tree.lineage(self._image_frame))
        raise SourceError(
            f"tf has no odometry for the camera ({frames}); name the fixed frame with --odometry tf:FRAME"
        )

    def discover(self, warn: Callable[[str], None]) -> OdometryPlan | None:
        """An `Odometry` topic, else tf, else a pose topic."""
        odometries, poses = (
            [name for name in self._bag.of_kind(*kinds) if self._may_be_odometry(name)]
            for kinds in (POSE_KINDS[:1], POSE_KINDS[1:])
        )
        if not odometries and (plan := self._from_tf(None)):
            return plan
        topics = odometries or poses
        if len(topics) > 1:
            warn(f"no odometry is used, since there are several; choose with --odometry: {', '.join(topics)}")
        elif topics:
            try:
                return self._from_topic(topics[0], is_named=False)
            except SourceError as error:
                if plan := self._from_tf(None):
                    return plan
                warn(f"no odometry is used: {error}")
        elif self._transforms.is_undecided:
            warn(f"no odometry is used, since {self._which_robot}")
        return None

    def _may_be_odometry(self, topic: str) -> bool:
        return not words(topic) & _NOT_ODOMETRY and not self._transforms.is_rivals(topic)

    def _from_tf(self, fixed_frame: str | None) -> OdometryPlan | None:
        if not (edge := self.tree.odometry_edge(self._image_frame, fixed_frame)):
            return None
        return OdometryPlan(
            None,
            self._transforms.moving_topics,
            f"tf, from {edge.root} to {self._optical_name()}",
            True,
            lambda: CameraOdometry(self.tree.rewound(), self._image_frame, self._options, True, fixed_frame),
        )

    def _from_topic(self, topic: str, is_named: bool) -> OdometryPlan:
        first: Any = next(self._bag.messages(topic), None)
        stated = (self._options.body_frame or getattr(first, "child_frame_id", "")).lstrip("/")
        body = moving_frame(self.tree, self._image_frame, topic, stated, self._has_mount, is_named)
        if body != CAMERA:
            tf_topics = (
                self._transforms.moving_topics
                if self.tree.moves(body, self.tree.optical_frame(self._image_frame)[0])
                else []
            )
            description = f"{topic}, carried from {body} to {self._optical_name()}"
            return OdometryPlan(topic, tf_topics, description, True, lambda: self._follower(self.tree.rewound(), body))
        whose = "the calibration's body" if self._has_mount and stated != CAMERA else "the camera's optical frame"
        description = f"{topic}, taken as the pose of {whose}"
        return OdometryPlan(topic, [], description, False, lambda: self._follower(TransformTree(), CAMERA))

    def _follower(self, tree: TransformTree, body: str) -> CameraOdometry:
        return CameraOdometry(tree, self._image_frame, self._options.model_copy(update={"body_frame": body}))

    def _optical_name(self) -> str:
        optical, is_link = self.tree.optical_frame(self._image_frame)
        return f"{optical} (turned to optical axes)" if is_link else optical
