"""Rendered inputs that the whole session shares. Tests must not change them."""

import signal

import pytest

from tests.support import run_cli


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.


@pytest.fixture(scope="session")
def laps():
    from loopclosure import synthetic

    return synthetic.two_laps()


@pytest.fixture(scope="session")
def lap_images(laps):
    return laps.images()


@pytest.fixture(scope="session")
def lap_truth(laps):
    return laps.truth()


@pytest.fixture(scope="session")
def lap_folder(laps, tmp_path_factory):
    return laps.save(tmp_path_factory.mktemp("laps"), depth=True)


@pytest.fixture(scope="session")
def demo_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert run_cli("demo", "--out", folder) == 0
    return folder
