"""What the user is told about faults in the set-up and the odometry: the cause, the value, and what mends it."""

import math

import numpy as np

from loopclosure.camera.pose_algebra import turn_between
from loopclosure.camera.rigid import inverse, quaternion_of
from loopclosure.results import Diagnosis

_UNUSED = "Until then it refuses no loop, and loop poses do not correct it."
_RESET = "Pass odometry_reset=True where you know of it."
_KNOWN_AXES = {
    "x forward, y left and z up, as a robot's or a lidar's": np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
    "x forward, y right and z down, as an aircraft's": np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
    "x right, y up and z backward, as OpenGL's": np.diag([1, -1, -1]),
}
_NEAR_KNOWN_AXES = math.radians(15)


def wrong_mount(found: np.ndarray, given: np.ndarray) -> Diagnosis:
    degrees, shift = math.degrees(turn_between(found, given)), math.hypot(*(inverse(given) @ found)[:3, 3])
    names = (name for name, axes in _KNOWN_AXES.items() if turn_between(found, axes) < _NEAR_KNOWN_AXES)
    axes = next((f" The odometry's axes are {name}." for name in names), "")
    position, quaternion = (
        ", ".join(f"{value:.3f}" for value in each) for each in (found[:3, 3], quaternion_of(found))
    )
    return Diagnosis(
        "mount",
        f"The camera's optical axes are {degrees:.1f} degrees and {shift:.2f} m from where the set-up puts them on the "
        f"odometry's body.{axes} The mount that the images show is used: position ({position}), quaternion x, y, z, w "
        f"({quaternion}). Give it as body_T_camera in the calibration (--camera), or in tf with --body-frame.",
        degrees,
    )


def wrong_range_unit(factor: float) -> Diagnosis:
    return Diagnosis(
        "range_scale",
        f"The scale of depth or stereo is {1 / factor:.4g} times the odometry's, which looks like a wrong unit, so "
        f"distances are multiplied by {factor:.4g}. Multiply --depth-scale (units per metre) by {1 / factor:.4g}, or "
        "correct the stereo baseline in the calibration (--camera).",
        factor,
    )


def long_baseline(baseline: float) -> Diagnosis:
    return Diagnosis(
        "range_scale",
        f"A stereo baseline of {baseline:.4g} m is taken for millimetres, so distances are multiplied by 0.001. "
        "Give it in metres in the calibration (--camera).",
        0.001,
    )


def far_scene(distance: float) -> Diagnosis:
    return Diagnosis(
        "range_scale",
        f"Depth puts the scene {distance:.0f} m away. If that is millimetres, pass --depth-scale 1000; "
        "in Python, float depth is in metres.",
        distance,
    )


def swapped_cameras() -> Diagnosis:
    return Diagnosis(
        "baseline",
        "The stereo baseline has the wrong sign, or the two images are swapped; the other way round is used. "
        "Correct the calibration (--camera), or --topic and --right.",
    )


def wrong_odometry_scale(scale: float) -> Diagnosis:
    return Diagnosis(
        "odometry",
        f"The odometry's scale is {scale:.4g} times that of depth or stereo. Correct its unit, --depth-scale or the "
        f"baseline; if it is monocular, set pose.monocular and pass --depth none or --right none. {_UNUSED}",
        scale,
    )


def wrong_odometry(agreeing_share: float, misreading: str | None) -> Diagnosis:
    cause = (
        f"It fits them if {misreading}."
        if misreading
        else "Check its frame, its time stamps and the mount (--odometry, --body-frame, --camera)."
    )
    found = f"The odometry agrees with the images in only {agreeing_share:.0%} of the steps between keyframes."
    return Diagnosis("odometry", f"{found} {cause} {_UNUSED}", agreeing_share)


def wrong_up_axis(up_axis: str, degrees: float, likely: str) -> Diagnosis:
    return Diagnosis(
        "up_axis",
        f"The robot travels in a plane whose normal is {degrees:.0f} degrees from the odometry's {up_axis} axis, so "
        f"gravity is not used. Set odometry.up_axis to {likely} or -{likely}.",
        degrees,
    )


def stall(id: int) -> Diagnosis:
    found = f"The odometry stood still while the camera moved, first at keyframe {id}."
    return Diagnosis("stall", f"{found} It starts a new segment after each such step. Check its source (--odometry).")


def jump(id: int, metres: float, degrees: float) -> Diagnosis:
    found = f"The odometry jumped by {metres:.2f} m and {degrees:.0f} degrees at keyframe {id}"
    return Diagnosis("jump", f"{found}, so a new segment starts there, and at any later jump. {_RESET}", metres)


def kidnapping(id: int | None) -> Diagnosis:
    where = "" if id is None else f" at keyframe {id}"
    found = f"The view broke{where} while the odometry went on, and later loops show that the robot was moved"
    return Diagnosis("kidnapping", f"{found}, so a new segment starts there. {_RESET}")


def twins(id: int, metres: float) -> Diagnosis:
    return Diagnosis(
        "twins",
        f"Keyframe {id} and those before it look like a place that the odometry puts {metres:.1f} m away. That is "
        "taken for a twin, and its loops are refused. If the robot was moved unseen, pass odometry_reset=True there; "
        "odometry.check: false accepts all such loops.",
        metres,
    )
