"""All settings as one object, and the YAML file that holds them."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from loopclosure.config.mapping import MapConfig, OdometryConfig, PoseConfig
from loopclosure.config.places import LearnedConfig, SceneConfig
from loopclosure.config.recognition import FeatureConfig, RecognitionConfig
from loopclosure.config.recording import SelectionConfig, SourceConfig
from loopclosure.config.ros import RosConfig
from loopclosure.config.section import Section
from loopclosure.errors import ConfigError
from loopclosure.files import checked_path
from loopclosure.resources import PRESETS

MAX_FILE_BYTES = 65_536


class Config(Section):
    """Every setting, with its default."""

    features: FeatureConfig = Field(default_factory=FeatureConfig)
    recognition: RecognitionConfig = Field(default_factory=RecognitionConfig)
    pose: PoseConfig = Field(default_factory=PoseConfig)
    odometry: OdometryConfig = Field(default_factory=OdometryConfig)
    map: MapConfig = Field(default_factory=MapConfig)
    source: SourceConfig = Field(default_factory=SourceConfig)
    selection: SelectionConfig = Field(default_factory=SelectionConfig)
    scenes: SceneConfig = Field(default_factory=SceneConfig)
    learned: LearnedConfig = Field(default_factory=LearnedConfig)
    ros: RosConfig = Field(default_factory=RosConfig)

    def __init__(self, /, **sections: Any) -> None:
        try:
            super().__init__(**sections)
        except ValidationError as error:
            raise ConfigError("; ".join(_describe(fault) for fault in error.errors()[:3])) from None

    @classmethod
    def load(cls, source: ConfigSource = None) -> Config:
        """Settings from a YAML file, a preset's name or a nested mapping; the defaults for None."""
        if isinstance(source, Config):
            return source
        if source is None or isinstance(source, Mapping):
            return cls(**{str(name): {} if section is None else section for name, section in (source or {}).items()})
        if not isinstance(source, str | os.PathLike):
            raise ConfigError(f"config must be a Config, a mapping, a file or a preset, not {type(source).__name__}")
        path = _locate(source)
        try:
            return cls.load(_read_yaml(path))
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    def updated(self, **sections: Mapping[str, Any]) -> Config:
        """A copy with some values replaced. None leaves a value as it is, as an absent flag should."""
        values = self.model_dump()
        for name, changes in sections.items():
            values.setdefault(name, {}).update({key: value for key, value in changes.items() if value is not None})
        return Config(**values)

    def to_yaml(self) -> str:
        import yaml

        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def _locate(source: str | os.PathLike[str]) -> Path:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if checked_path("config", source).is_file():
        return Path(source)
    if str(source) in presets:
        return presets[str(source)]
    raise ConfigError(f"{source} is neither a config file nor a preset ({', '.join(presets)})")


def _read_yaml(path: Path) -> Mapping[str, Any]:
    import yaml

    class UniqueKeyLoader(yaml.SafeLoader):
        """PyYAML would silently keep only the last of two equal keys."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise ConfigError(f"'{key.value}' is given twice (line {key.start_mark.line + 1})")
                seen.add(key.value)
            return super().construct_mapping(node, deep)

    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"a config file may have at most {MAX_FILE_BYTES} bytes")
        with path.open("rb") as file:
            values = yaml.load(file, UniqueKeyLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ConfigError(" ".join(str(error).split())) from None
    except RecursionError:
        raise ConfigError("nested too deeply") from None
    if not isinstance(values, Mapping | None):
        raise ConfigError("expected sections such as 'features:', each with 'key: value' lines")
    return values or {}


def _describe(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        return f"{key}: {fault['msg']}"
    sections = Config().model_dump()
    known = [*sections, *(f"{name}.{setting}" for name, settings in sections.items() for setting in settings)]
    misplaced = [name for name in known if name.split(".")[-1] == str(fault["loc"][-1])]
    nearest = misplaced or difflib.get_close_matches(key, known, 1, 0)
    return f"unknown key '{key}'; did you mean '{nearest[0]}'?"
