"""The choices that define a scene model."""

from dataclasses import dataclass
from math import inf

from loopclosure.errors import ModelError

HISTOGRAMS = ("histogram", "tfidf", "pyramid")
_CHOICES = {
    "encoding": (*HISTOGRAMS, "vlad", "fisher", "learned"),
    "features": ("dense", "sift", "orb"),
    "kernel": ("", "linear", "intersection", "chi2"),
}
_MAX_WORDS = {"vlad": 512, "fisher": 256}


@dataclass(frozen=True)
class Recipe:
    """`cost` is the SVM's C. `augment` also trains on each image as other cameras would have taken it.

    Left unset, `kernel` and `words` are chi2 and 400 for histograms, and linear and 64 for the other encodings;
    `cost` is 3 for the learned encoding and 10 for the others.
    """

    encoding: str = "fisher"
    features: str = "dense"
    kernel: str = ""
    words: int = 0
    cost: float | None = None
    augment: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ModelError(
                    f"{name} must be one of {', '.join(filter(None, choices))}, not {getattr(self, name)!r}"
                )
        counts = self.encoding in HISTOGRAMS
        object.__setattr__(self, "kernel", self.kernel or ("chi2" if counts else "linear"))
        object.__setattr__(self, "words", self.words or (400 if counts else 64))
        if self.kernel != "linear" and not counts:
            raise ModelError(f"the {self.kernel} kernel compares histograms, but {self.encoding} has signs: use linear")
        most = _MAX_WORDS.get(self.encoding, 4096)
        if not isinstance(self.words, int) or not 2 <= self.words <= most:
            raise ModelError(f"words must be 2 to {most} for {self.encoding}, not {self.words!r}")
        if self.cost is None:
            object.__setattr__(self, "cost", 3.0 if self.encoding == "learned" else 10.0)
        elif not 0 < self.cost < inf:
            raise ModelError(f"cost must be a positive number, not {self.cost}")
        if not 0 <= self.seed < 2**32:
            raise ModelError(f"seed must be 0 to {2**32 - 1}, not {self.seed}")
