"""Writing a map under a new name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loopclosure.errors import OutputError
from loopclosure.files import FilePath, checked_path, replacing
from loopclosure.store.locks import SIDE_FILES


@contextmanager
def new_file(out: FilePath) -> Iterator[Path]:
    """A temporary path that becomes `out`. A map is never replaced, and a stray log would corrupt a new one."""
    out = checked_path("out", out)
    if out.name.endswith(SIDE_FILES):
        raise OutputError(f"SQLite would take {out} for a part of another map; choose another name for the result")
    with replacing(out.absolute()) as temporary:
        _require_free(out)
        try:
            yield temporary
            if Path(f"{temporary}-wal").exists():
                raise OutputError(f"cannot finish writing {out} (is the disk full?)")
            _require_free(out)  # The work may have taken long.
        finally:
            for suffix in SIDE_FILES:
                Path(f"{temporary}{suffix}").unlink(missing_ok=True)


def _require_free(out: Path) -> None:
    for taken in (Path(f"{out}{suffix}") for suffix in ("", "-wal", "-journal")):
        if taken.exists():
            raise OutputError(f"{taken} already exists; choose a new name for the result")
