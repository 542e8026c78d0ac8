"""Keyframes written straight to a store, and other processes beside it."""

import subprocess
import sys

from loopclosure.store import Keyframe, MapStore, Observation, View
from tests.mapping.helpers import random_features

_OBSERVATION = Observation((View(random_features(0)),), 1, {"name": b"hall"})


def add(store, *keys):
    for key in keys:
        with store.writing():
            store.add_keyframe(Keyframe(key, 0, key, None, 1, 1), _OBSERVATION, [b"record"])


def stored_keys(path):
    with MapStore(path, read_only=True) as store:
        store.check()
        return [keyframe.key for keyframe in store.keyframes()]


def elsewhere(code, *arguments):
    """The output of a new Python process that has imported only SQLite."""
    command = [sys.executable, "-S", "-c", f"import sqlite3, sys\n{code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.strip()
