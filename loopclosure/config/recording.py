"""Settings for reading recordings and choosing keyframes."""

from loopclosure.config.section import Section


class SourceConfig(Section):
    pass


class SelectionConfig(Section):
    pass
