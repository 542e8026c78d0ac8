"""Settings of feature extraction and place recognition."""

from typing import Literal

from pydantic import Field

from loopclosure.config.section import Section


class FeatureConfig(Section):
    count: int = Field(default=1000, ge=50, le=10_000, description="Features per image.")
    levels: int = Field(default=4, ge=1, le=12, description="Levels of the ORB image pyramid.")
    scale_factor: float = Field(default=1.41, gt=1, le=2, description="Size ratio between pyramid levels.")
    fast_threshold: int = Field(default=5, ge=1, le=100, description="Least contrast of a corner, in grey levels.")


class RecognitionConfig(Section):
    places: int = Field(
        default=2,
        ge=2,
        le=50,
        description="Stored places verified for each keyframe; the last only if a match needs a rival.",
    )
    signatures: bool = Field(
        default=True, description="Weigh TF-IDF votes by descriptor bits, angle and cell. Off: words alone."
    )
    idf: Literal["map", "training"] = Field(
        default="map", description="Whether a word's rarity comes from the live map."
    )
    strictness: float = Field(default=1.0, ge=0.25, le=10, description="Multiplies the log-odds that a loop needs.")
    model: str | None = Field(
        default=None, description="A decision model from `tools.fit_decision`. Unset: the shipped one."
    )
