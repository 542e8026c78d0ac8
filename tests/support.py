"""Helpers for tests of every area."""

import os

import pytest

from loopclosure.cli import main


def run_cli(*arguments):
    """Run the command in this process, and return its exit code."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def require(condition, reason):
    """Skip the test where something is not installed, except in CI, where everything must be."""
    if not condition:
        (pytest.fail if os.environ.get("LOOPCLOSURE_REQUIRE_ALL") else pytest.skip)(reason)
