"""Settings of scene search."""

from dataclasses import dataclass

from sta_core.settings.fields import Section


@dataclass(frozen=True)
class SceneSettings(Section):
    pass
