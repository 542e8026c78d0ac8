"""Each reason in a user's words."""

from loopclosure.results import Reason

MEANINGS = {
    Reason.ACCEPTED: "A loop.",
    Reason.FEW_FEATURES: "The image has too few features: it is dark, blurred or bare.",
    Reason.NO_CANDIDATE: "No earlier place looks alike.",
    Reason.RECENT: "The camera has not yet left the place that matches.",
    Reason.FEW_MATCHES: "Too few features match.",
    Reason.FEW_INLIERS: "Too few matches agree on one camera motion.",
    Reason.LAYOUT: "The matches cover too little of the images, as those on a shared poster would.",
    Reason.WEAK: "The evidence is below what this map needs to tell places apart.",
    Reason.AMBIGUOUS: "Several stored places fit equally well.",
    Reason.HELD: "Held back until later keyframes agree.",
    Reason.UNCONFIRMED: "Held back, and then not confirmed.",
    Reason.DRIFT: "Odometry cannot have drifted so far.",
    Reason.TILT: "The loop would tilt gravity.",
    Reason.INCONSISTENT: "It disagrees with the other loops.",
}
