"""The corrected odometry and the prior for localising, without ROS."""

from unittest.mock import Mock

import numpy as np
import pytest

from loopclosure import LoopDetector
from loopclosure.camera.pose_algebra import scaled
from loopclosure.config.ros import RosConfig
from loopclosure.frontend.keyframes import PreparedKeyframe
from loopclosure.results import Loop, Reason, Result
from loopclosure.ros.correction import Corrector
from loopclosure.ros.prior import Prior
from tests.mapping.helpers import pose
from tests.sources.bagging import SECOND, messages_for

ODOMETRY, CORRECTION = pose((3, 1, 0), (0, 0, 30)), pose((1, -2, 0.5), (0, 0, 90))


@pytest.mark.parametrize("scale", [1, 2.5])
def test_tf_and_the_corrected_odometry_agree_even_if_the_correction_has_a_scale(scale):
    corrector, message = Corrector(outputs := Mock(), None), messages_for().odometry(5, ODOMETRY)
    corrector.on_odometry(message, ODOMETRY)
    corrector.send(5)
    assert not outputs.mock_calls
    corrector.correction = scaled(CORRECTION, scale)
    corrector.on_odometry(message, ODOMETRY)
    corrector.send(5)
    expected = pose((1 - scale, 3 * scale - 2, 0.5), (0, 0, 120))
    transform, frame, _ = outputs.tf.call_args.args
    assert np.allclose(outputs.odometry.call_args.args[1], expected)
    assert frame == "odom" and np.allclose(transform @ ODOMETRY, expected)


def given(prior, frame="map", x=7.0, variance=0.25):
    message = messages_for().odometry(0, pose((x, 0, 0)))
    message.header.frame_id, message.pose.covariance[0] = frame, variance
    prior.on_message(message)
    return prior.is_new()


@pytest.mark.parametrize(("has_odometry", "variance", "radii"), [(True, 0.25, [3, 5, 7]), (False, 4, [6, 7, 8])])
def test_a_prior_widens_as_the_robot_goes_and_ends_when_it_is_found(has_odometry, variance, radii):
    prior = Prior(RosConfig())
    keyframes = [PreparedKeyframe(None, at * SECOND, pose((2 * at, 0, 0)) if has_odometry else None) for at in range(3)]
    assert not prior.arguments(keyframes[0]) and given(prior, variance=variance)
    prior.begin()
    prior.on_result(Result(0, Reason.NO_CANDIDATE))
    arguments = [prior.arguments(keyframe) for keyframe in keyframes]
    assert [one["radius"] for one in arguments] == radii and arguments[0]["near"].tolist() == [7, 0, 0]
    prior.on_result(Result(3, Reason.ACCEPTED, (Loop(3, 1, 0, 9.0, np.zeros((0, 2))),)))
    assert not prior.arguments(keyframes[0]) and not prior.is_new()


def test_a_prior_in_another_frame_or_of_nan_is_ignored_aloud(caplog):
    assert not given(Prior(RosConfig()), frame="odom") and not given(Prior(RosConfig()), x=np.nan)
    assert "give it in 'map'" in caplog.text and "not finite" in caplog.text


def test_after_a_flush_the_detector_no_longer_carries_the_old_place_along(laps, lap_images):
    with LoopDetector(camera=laps.camera) as detector:
        for id in range(0, 36, 2):
            detector.add(lap_images[id], depth=laps.depth(id), odometry=laps.poses[id])
        found = [detector.localize(lap_images[id], odometry=laps.poses[id]).pose for id in range(86, 96, 2)]
        far = {"odometry": laps.poses[96], "near": [500, 0, 0]}
        assert found[-1] is not None and detector.localize(lap_images[96], **far).pose is not None
        detector.flush()
        assert detector.localize(lap_images[96], **far).pose is None
