"""Live topics, where an estimator's say which frames count and where they were."""

from functools import partial

import numpy as np

from loopclosure.errors import SourceError
from loopclosure.ros.intake import Intake
from loopclosure.ros.source import GRACE_SECONDS, LiveSource
from loopclosure.sources.attachments import NONE
from loopclosure.sources.estimators.estimates import SAMPLED_CLOUDS, Estimates
from loopclosure.sources.estimators.topics import EstimatorTopics, find_estimator, wanted_topic
from loopclosure.sources.message_types import POSE_KINDS


class LiveEstimatorSource(LiveSource):
    _estimates: Estimates

    def open(self) -> None:
        super().open()
        self._estimates.equip(self, has_clouds=self._estimates.topics.landmarks in self._subscriptions.offers)

    def _subscribe(self, intake: Intake, mount: np.ndarray | None) -> None:
        if self._config.ros.keyframes:
            raise SourceError("--frontend names the keyframes, so it takes no --keyframes")

        def found() -> EstimatorTopics | None:
            return find_estimator(self.options, self._subscriptions.offered(["Odometry"]), self._topics["image"])

        self._wait(wanted_topic(self.options), found)
        if ":" not in str(self.options.frontend):
            self._stop.wait(GRACE_SECONDS)  # Another robot's estimator may have been seen first.
        estimator = self._wait(wanted_topic(self.options), found)
        intake.estimates = self._estimates = estimates = Estimates(estimator, self.options)
        if estimator.mount not in self._subscriptions.offers:
            estimates.fall_back_on(mount)
        for topic, kind in estimates.kinds.items():
            self._subscriptions.want(topic, topic, [kind], partial(intake.on_estimate, topic))
        if self.options.odometry != NONE:
            topic = self._client.resolve(self.options.odometry) if self.options.odometry else estimator.odometry
            self._subscriptions.want("odometry", topic, POSE_KINDS, intake.on_odometry)
        super()._subscribe(intake, mount)

    def _await_first_frame(self, intake: Intake) -> None:
        estimates = self._estimates
        self._wait(f"{estimates.topics.mount} (or a mount in --camera FILE)", lambda: estimates.mount is not None)
        super()._await_first_frame(intake)

    def _await_calibration(self, intake: Intake) -> None:
        """The user's file wins, then the estimator's intrinsics, then `CameraInfo`, and last what its corners imply."""
        estimates, estimator, offers = self._estimates, self._estimates.topics, self._subscriptions.offers
        if estimator.intrinsics and estimator.intrinsics in offers:
            self._wait(estimator.intrinsics, lambda: estimates.info)
        rig = estimates.stated_rig(self.size)
        if self.options.camera is not None:
            return
        if rig and "right" not in self.streams:
            self._calibrate(rig, str(estimator.intrinsics))
            return
        self._calibrate_from_info(intake)
        if not self.camera and estimator.landmarks in offers:
            self._wait(
                f"enough corners on {estimator.landmarks} to calibrate (or give --camera FILE)",
                lambda: len(estimates.clouds) == SAMPLED_CLOUDS or estimates.fitted_rig(self.size),
            )
            if rig := estimates.fitted_rig(self.size):
                self._calibrate(rig, estimator.landmarks)
