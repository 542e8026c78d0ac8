"""Write docs/configuration.md from the settings' own descriptions: python -m tools.configuration_page"""

import json
from pathlib import Path

from pydantic import BaseModel

from loopclosure import Config

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"

_INTRODUCTION = """# Configuration

One default configuration serves every camera and environment that we have measured, so you should need none of this.
A config is a YAML file with any of the sections below. Flags win over it, and an unknown key is an error that suggests
the right one. A file may have up to 64 KiB. `run` saves the settings that it used as `config.yaml`.

```yaml
recognition:
  strictness: 2
map:
  max_keyframes: 20000
```

Give it to `--config`, or in Python as a file, a nested mapping or a `Config`:

```python
from loopclosure import LoopDetector

detector = LoopDetector(config={"features": {"count": 600}})
```

| preset, by name | for |
|---|---|
| `day-night` | Other viewpoints and light, with [learned tokens](night.md). Needs the `learned` extra. |

`python -m tools.configuration_page` writes this page.
"""


def page() -> str:
    lines, defaults = [_INTRODUCTION], Config().model_dump(mode="json")
    for name, field in Config.model_fields.items():
        assert field.annotation is not None and issubclass(field.annotation, BaseModel)
        lines += [f"## `{name}`", "", "| key | default | meaning |", "|---|---|---|"]
        for key, setting in field.annotation.model_fields.items():
            assert setting.description, f"{name}.{key} has no description"
            meaning = setting.description.replace("|", "\\|")
            lines.append(f"| `{key}` | `{json.dumps(defaults[name][key])}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
