"""What a place is called: the label that the scene classifier gives it, and the name that a user does."""

import json
from collections.abc import Mapping
from typing import Any

from loopclosure.config.places import SceneConfig
from loopclosure.errors import InputError, MapError
from loopclosure.results import UNKNOWN

MAX_NAME_LENGTH = 200
_LEAST_STORED = 0.005
_LEAST_PROBABILITY = 0.5


class Labeller:
    """Gives what the map keeps of a keyframe's scene. The record names its classes, so it outlives the model."""

    def __init__(self, config: SceneConfig) -> None:
        from loopclosure.scenes import SceneClassifier

        self._classifier = SceneClassifier.load(config.model, config.network)

    def describe(self, image: Any) -> bytes:
        return record_of(self._classifier.label(image).probabilities)


def record_of(shares: Mapping[str, float]) -> bytes:
    return json.dumps({name: round(share, 3) for name, share in shares.items() if share >= _LEAST_STORED}).encode()


def probabilities_in(record: bytes | None) -> dict[str, float]:
    try:
        return {label: float(share) for label, share in json.loads(record or b"{}").items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise MapError(f"the map is damaged: a keyframe's scene record cannot be read ({error})") from error


def likeliest(totals: Mapping[str, float]) -> str:
    # Rounding keeps the answer independent of the order in which keyframes came and went.
    return min(totals, key=lambda label: (-round(totals[label], 6), label))


def label_of(totals: Mapping[str, float], keyframes: int) -> tuple[str, float]:
    """The label and its probability, from sums over keyframes. Where they disagree, it is `unknown`."""
    if not keyframes:
        return "", 0.0
    label = likeliest(totals)
    probability = round(round(totals[label], 6) / keyframes, 3)
    if label != UNKNOWN and probability < _LEAST_PROBABILITY:
        return UNKNOWN, round(1 - probability, 3)
    return label, probability


def clean_name(text: str) -> str:
    """A place's name on one line, without outer or repeated spaces."""
    if not isinstance(text, str):
        raise InputError(f"a place's name must be text, not {type(text).__name__}")
    name = " ".join(text.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or any(ord(c) < 32 or 0xD800 <= ord(c) < 0xE000 for c in name):
        raise InputError(f"a place's name must be 1 to {MAX_NAME_LENGTH} characters of text, not {text[:40]!r}")
    return name
