"""Settings of place labels and the learned descriptor."""

from loopclosure.config.section import Section


class SceneConfig(Section):
    pass


class LearnedConfig(Section):
    pass
