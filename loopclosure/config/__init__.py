"""Settings."""

from loopclosure.config.settings import Config, ConfigSource

__all__ = ["Config", "ConfigSource"]
