"""`loopclosure serve` as a process: its streams, its socket, and how it ends."""

import os
import signal
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from loopclosure import LoopClosureError, LoopDetector
from loopclosure.server.channel import listening
from tests.server.wire import message, read, start
from tests.support import run_cli

NOISY_STAGE = """
import os
from loopclosure import LoopDetector

print("imported")
orb = LoopDetector().extract

def extract(image):
    os.write(1, b"extracting")
    return orb(image)
"""


@pytest.fixture
def address():
    """A socket's path may have only about a hundred bytes."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "socket"


def assert_closed_whole(path, keyframes):
    assert not path.with_name(f"{path.name}-wal").exists()
    with LoopDetector(map=path) as detector:
        assert len(detector) == keyframes


def test_a_client_that_dies_leaves_a_whole_map_and_prints_do_not_reach_it(lap_images, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_STAGE)
    with start("--map", "map", "--extractor", "noisy:extract", cwd=tmp_path) as server:
        greeting = read(server.stdout)
        assert greeting["protocol"] == 1 and {"depth", "near"} <= set(greeting["methods"]["localize"])
        server.stdin.write(message("add", frame=lap_images[0]))
        server.stdin.flush()
        assert read(server.stdout)["result"]["id"] == 0
        server.stdout.close()
        unread = b"".join(message("add", frame=image) for image in lap_images[1:5])
        server.stdin.write(unread[:-1000])
        server.stdin.close()
        printed = server.stderr.read()
    assert server.returncode == 0 and b"extracting" in printed and b"Traceback" not in printed
    assert_closed_whole(tmp_path / "map", 4)


def test_a_socket_is_its_owners_and_serves_one_client_until_a_signal(address, lap_images, tmp_path):
    with start("--socket", address, "--map", tmp_path / "map", "--pinhole", "400,400,319.5,239.5", umask=0) as server:
        try:
            assert any(b"waiting for a client" in line for line in server.stderr)
            assert stat.S_IMODE(address.stat().st_mode) == 0o600
            with pytest.raises(LoopClosureError, match="in use by another server"), listening(address):
                pass
            with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as replies:
                client.connect(os.fspath(address))
                client.sendall(message("add", frame=lap_images[0]) + message("status"))
                assert [read(replies) for _ in range(3)][-1]["result"]["cameras"] == 1 and not address.exists()
                server.send_signal(signal.SIGTERM)
                assert read(replies) is None
                assert_closed_whole(tmp_path / "map", 1)
            assert server.wait(60) == 0
        finally:
            server.kill()


def test_only_an_abandoned_socket_is_replaced(address):
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(os.fspath(address))
    with listening(address):
        assert address.is_socket()
    address.write_text("notes")
    with pytest.raises(LoopClosureError, match="already there"), listening(address):
        pass
    assert address.read_text() == "notes"


def test_the_greeting_says_why_there_is_no_detector(tmp_path):
    with start("--map", tmp_path / "missing", "--read-only") as server:
        error = read(server.stdout)["error"]
    assert error["type"] == "MapError" and "missing" in error["message"] and server.returncode == 1


def test_the_cli_prints_where_the_client_is(capsys):
    assert run_cli("serve", "--cmake-dir", "--include-dir") == 0
    cmake, include = map(Path, capsys.readouterr().out.splitlines())
    assert (cmake / "loopclosureConfig.cmake").is_file() and (include / "loopclosure/client.hpp").is_file()
