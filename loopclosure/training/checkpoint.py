"""Keeping each finished task's arrays on disk, so that an interrupted job can resume."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from loopclosure.files import replacing

Arrays = dict[str, np.ndarray]
_SUFFIX = ".task.npz"


@dataclass(frozen=True)
class Checkpoint:
    """A folder of results, or None to keep nothing. `key` stands for all that the results depend on."""

    folder: Path | None
    key: str

    @classmethod
    def beside(cls, out: Path | None) -> Checkpoint:
        return cls(out and out.absolute().with_name(f".{out.name}.checkpoint"), version("loopclosure"))

    def given(self, *facts: Any) -> Checkpoint:
        """The checkpoint of results that also depend on these facts."""
        return Checkpoint(self.folder, xxhash.xxh3_128_hexdigest(ascii((self.key, facts)).encode()))

    def has_results(self) -> bool:
        return self.folder is not None and any(self.folder.glob("*" + _SUFFIX))

    def remove(self) -> None:
        if self.folder is not None:
            for path in self.folder.glob("*" + _SUFFIX):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()


def resumed(checkpoint: Checkpoint, task: Callable[..., Arrays], *arguments: Any) -> Arrays:
    """The task's stored result. If that is missing or damaged, runs the task and stores it."""
    if checkpoint.folder is None:
        return task(*arguments)
    path = checkpoint.folder / (checkpoint.key + _SUFFIX)
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        return dict(np.load(file))
    arrays = task(*arguments)
    with replacing(path) as temporary:
        np.savez(temporary, **arrays)  # type: ignore[arg-type]
    return arrays
