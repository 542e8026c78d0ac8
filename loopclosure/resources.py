"""Where the shipped vocabularies and presets are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# The wheel carries both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "vocabularies").is_dir() else _PACKAGE.parent

VOCABULARIES = _ROOT / "vocabularies"
PRESETS = _ROOT / "configs"
