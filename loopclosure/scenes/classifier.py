"""Naming the kind of scene that an image shows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.errors import InputError, ModelError
from loopclosure.features.learned import Network
from loopclosure.resources import VOCABULARIES
from loopclosure.results import UNKNOWN
from loopclosure.scenes.encoders import Arrays, encoder_for
from loopclosure.scenes.machine import Machine
from loopclosure.scenes.model_file import read_model, write_model
from loopclosure.scenes.patches import is_blank, scene_image
from loopclosure.scenes.recipe import Recipe

DEFAULT_FILE = VOCABULARIES / "scenes.npz"


@dataclass(frozen=True)
class Scene:
    """`probabilities` has every class and `unknown`, and sums to 1."""

    label: str
    probability: float
    probabilities: dict[str, float]


class SceneClassifier:
    """A trained model; `loopclosure.training.scenes.train_scenes` makes one. Thread-safe.

    `origin` says what it was trained on, and how it scored in cross-validation.
    """

    def __init__(
        self,
        classes: Sequence[str],
        recipe: Recipe,
        arrays: Arrays,
        origin: Mapping[str, Any],
        network: Network | str | Path | None = None,
    ) -> None:
        self.classes, self.recipe, self.origin = tuple(map(str, classes)), recipe, dict(origin)
        self._arrays = arrays
        self._encode = encoder_for(recipe, arrays, network)
        self._machine = Machine(recipe.kernel, len(self.classes), arrays)
        self._aspect = float(arrays["aspect"].item())
        # This compiles the kernels, and shows that the arrays fit together.
        self.label(np.tri(256, dtype=np.uint8) * np.uint8(255))

    @classmethod
    def default(cls) -> SceneClassifier:
        """The shipped model of 15 indoor and outdoor classes."""
        return cls.load(DEFAULT_FILE)

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None, network: str | Path | None = None) -> SceneClassifier:
        """The model in a file, or the shipped one. The learned encoding reads DINOv2 from `network` or the hub."""
        path = DEFAULT_FILE if path is None else Path(path).expanduser()
        header, arrays = read_model(path)
        try:
            return cls(header["classes"], Recipe(**header["recipe"]), arrays, header["origin"], network)
        except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError, InputError) as error:
            raise ModelError(f"{path} is damaged: its parts do not fit together ({error})") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {"classes": self.classes, "recipe": asdict(self.recipe), "origin": self.origin}
        write_model(Path(path), header, self._arrays)

    def label(self, image: np.ndarray) -> Scene:
        """The likeliest class of a grey or BGR image, or `unknown` if it is like none of them."""
        grey = scene_image(image, self._aspect)
        shares, strange = np.zeros(len(self.classes)), 1.0
        if not is_blank(grey):
            shares, strange = self._machine.probabilities(self._encode(grey))
        probabilities = dict(zip(self.classes, (shares * (1 - strange)).tolist(), strict=True))
        # Users may train a class of counter-examples under this name.
        probabilities[UNKNOWN] = probabilities.get(UNKNOWN, 0) + max(1 - sum(probabilities.values()), 0)
        label = UNKNOWN if strange > 0.5 else self.classes[shares.argmax()]
        return Scene(label, probabilities[label], probabilities)
