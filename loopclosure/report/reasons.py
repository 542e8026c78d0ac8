"""Each reason in a user's words, and what to try about it. The report and `explain` both print these."""

from loopclosure.config import Config
from loopclosure.results import Check, Reason

BY_ODOMETRY = Reason.DRIFT, Reason.TILT, Reason.INCONSISTENT

MEANINGS = {
    Reason.ACCEPTED: "A loop.",
    Reason.FEW_FEATURES: "The image has too few features: it is dark, blurred or bare.",
    Reason.NO_CANDIDATE: "No earlier place looks alike.",
    Reason.RECENT: "The camera has not yet left the place that matches.",
    Reason.FEW_MATCHES: "Too few features match.",
    Reason.FEW_INLIERS: "Too few matches agree on one camera motion.",
    Reason.LAYOUT: "The matches cover too little of the images, as those on a shared poster would.",
    Reason.WEAK: "The match is no better than one between different places can be.",
    Reason.AMBIGUOUS: "Several stored places fit equally well.",
    Reason.HELD: "Held back until later keyframes agree.",
    Reason.UNCONFIRMED: "It looked like a loop, but the keyframes after it did not bear that out.",
    Reason.DRIFT: "The images match, but odometry puts them further apart than it can have drifted.",
    Reason.TILT: "The images match, but the loop would tilt gravity.",
    Reason.INCONSISTENT: "The images match, but the loop disagrees with the other loops.",
}

PASSES, FAILS, SHORT, LIMITS_POSE = "passes", "FAILS", "short", "limits the pose"
SHORT_MEANING = "A value marked short did not stop this loop: other evidence, such as later keyframes, made up for it."
_POSE_STAGES = "pose:"


def outcome_of(check: Check, reason: Reason | str) -> str:
    """What a check did to a pair whose verdict is `reason`. Empty if it only informs."""
    if check.threshold is None:
        return ""
    if check.value >= check.threshold:
        return PASSES
    if check.stage.startswith(_POSE_STAGES):
        return LIMITS_POSE
    return SHORT if reason == Reason.ACCEPTED else FAILS


def advice_for(reason: Reason | str, config: Config) -> str:
    """What to try if a keyframe with this reason should have had a loop. It suggests nothing that is already set."""
    other_light = "" if config.learned.enabled else " For another light or viewpoint, run with `--config day-night`."
    every_frame = "" if config.selection.every_frame else " On a short overlap, `--every-frame` may help."
    same_way = "Pass nearer to the earlier path, facing the same way."
    more_features = f"{same_way} A higher `features.count` (now {config.features.count}) finds more matches."
    longer = (
        f"Follow the earlier route for longer, since each new view adds evidence.{every_frame}{other_light} A lower "
        f"`recognition.strictness` (now {config.recognition.strictness:g}) accepts more loops, and risks false ones."
    )
    twins = "If the pictures show two places that look alike, the refusal was right."
    unchecked = "`odometry.check: false` shows what the images alone find."
    advice: dict[Reason | str, str] = {
        Reason.FEW_FEATURES: "Check the exposure and focus, turn more slowly, and see that nothing covers the lens.",
        Reason.NO_CANDIDATE: same_way + other_light,
        Reason.RECENT: "Go further before coming back: a loop needs another place in between.",
        Reason.FEW_MATCHES: more_features + other_light,
        Reason.FEW_INLIERS: more_features + other_light,
        Reason.LAYOUT: "Look for what hides or has changed the rest of the view, such as the robot's body, a vehicle "
        "or moved furniture. Aim the camera at what stays put.",
        Reason.WEAK: longer,
        Reason.HELD: longer,
        Reason.UNCONFIRMED: longer,
        Reason.AMBIGUOUS: "Go on until something unique is in view, or put up a distinct picture in each of the places "
        "that look alike.",
        Reason.DRIFT: f"{twins} If they show one place, check the odometry's unit, axes and frame (`--body-frame`), "
        "and that the covariance in its messages is honest. If it really drifts so far, raise `odometry.drift` "
        f"(now {config.odometry.drift:g}) and `odometry.turn_drift` (now {config.odometry.turn_drift:g}). {unchecked}",
        Reason.TILT: f"{twins} If they show one place, check the camera's mount and `odometry.up_axis` "
        f"(now {config.odometry.up_axis}). Without an IMU, turn `odometry.gravity_aligned` off.",
        Reason.INCONSISTENT: f"{twins} If they show one place, look for a jump in the odometry or a wrong loop just "
        f"before, and check the calibration. {unchecked}",
    }
    return advice.get(reason, "")
