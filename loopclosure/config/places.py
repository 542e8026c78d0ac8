"""Settings of place labels and the learned descriptor."""

from pydantic import Field

from loopclosure.config.section import Section


class SceneConfig(Section):
    enabled: bool = Field(default=False, description="Classify each keyframe's scene, and label places.")
    model: str | None = Field(default=None, description="A model made by `scene train`. Unset: the shipped one.")
    network: str | None = Field(
        default=None,
        description="For the learned encoding: a folder with DINOv2's `model.safetensors`. Unset: the hub.",
    )
    place_keyframes: int = Field(
        default=40, ge=2, le=1000, description="The most keyframes of one visit that form a single place."
    )


class LearnedConfig(Section):
    enabled: bool = Field(default=False, description="Also find loops with DINOv2, as the `day-night` preset does.")
    model: str | None = Field(
        default=None, description="A folder with DINOv2-small's `model.safetensors`. Unset: download it from the hub."
    )
