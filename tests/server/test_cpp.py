"""The C++ client and its example, built against the installed wheel with warnings as errors and two sanitisers."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import msgpack
import numpy as np
import pytest

import loopclosure
from loopclosure import LoopDetector
from loopclosure.sources.trajectory import read_trajectory
from tests.server.wire import assert_same, framed, from_map, read_all, start
from tests.support import require

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Werror"
SANITISERS = {"address": "-fsanitize=address,undefined -fno-sanitize-recover=all", "thread": "-fsanitize=thread"}
STAND_IN = shlex.join([sys.executable, str(HERE / "stand_in.py")])
REVISIT = [*range(0, 24, 2), *range(40, 76, 4), *range(78, 96, 2)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which `loopclosure` is the wheel's."""
    needs = ("msgpack.hpp", "eigen3", "opencv4/opencv2/calib3d.hpp", "opencv4/opencv2/imgcodecs.hpp")
    found = shutil.which("cmake") and all((Path("/usr/include") / name).exists() for name in needs)
    require(found, "needs CMake, msgpack, Eigen and OpenCV for C++")
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", folder, HERE.parents[1])
    # Numba's cache holds for sources of the same age, so lending it the checkout's spares a minute of compiling.
    package = Path(loopclosure.__file__).parent
    for cached in package.rglob("*.nb[ic]"):
        source = next(cached.parents[1].glob(f"{cached.name.split('.')[0]}.py"), None)
        if source is not None:
            copy = folder / cached.relative_to(package.parent)
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(cached, copy)
            shutil.copystat(source, folder / source.relative_to(package.parent))
    return os.environ | {"PYTHONPATH": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="module", params=SANITISERS)
def build(request, installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    config = run("loopclosure", "serve", "--cmake-dir", env=installed, cwd=folder).stdout.strip()
    assert config.startswith(installed["PYTHONPATH"])
    flags = f"-DCMAKE_CXX_FLAGS={WARNINGS} {SANITISERS[request.param]} -std=c++17"
    # Otherwise our own headers count as the system's, and their warnings are hidden.
    own_warnings = "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"
    run("cmake", "-S", HERE, "-B", folder, f"-Dloopclosure_DIR={config}", flags, own_warnings)
    run("cmake", "--build", folder, "--parallel", 2)
    return folder


def scenario(build, folder, name, server=f"exec {STAND_IN}", **options):
    assert not run(build / "client_test", name, script(folder / "server", server), cwd=folder, **options).stderr


def requests_in(folder):
    return read_all((folder / "requests").read_bytes())


def rmse(poses, truth):
    return np.sqrt(np.mean(np.sum((poses - np.linalg.inv(truth[0]) @ truth)[:, :3, 3] ** 2, axis=1)))


@pytest.fixture(scope="module")
def recording(laps, tmp_path_factory):
    return laps[:110].save(tmp_path_factory.mktemp("walk"), depth=True)


def test_the_example_finds_the_loops_of_the_python_api(build, installed, laps, recording, tmp_path):
    # OpenCV's image reader loads GDAL, which takes its own locks in both orders as it starts.
    (tmp_path / "not-ours").write_text("deadlock:libgdal.so\n")
    environment = installed | {"TSAN_OPTIONS": "suppressions=not-ours"}
    run(build / "example/rgbd_slam", recording, tmp_path, 400, 400, 319.5, 239.5, env=environment, cwd=tmp_path)
    odometry, corrected = (read_trajectory(tmp_path / f"{name}.txt") for name in ("odometry", "trajectory"))
    files = zip(sorted(recording.glob("images/*")), sorted(recording.glob("depth/*")), strict=True)
    with LoopDetector(camera=laps.camera) as detector:
        loops = []
        for (image, depth), stamp_ns, pose in zip(files, odometry.stamps_ns, odometry.poses, strict=True):
            image, depth = cv2.imread(str(image), cv2.IMREAD_GRAYSCALE), cv2.imread(str(depth), cv2.IMREAD_ANYDEPTH)
            loops += detector.add(image, stamp_ns=stamp_ns, depth=depth, odometry=pose).loops
        loops += detector.flush()
        np.testing.assert_allclose(corrected.poses, detector.optimise().poses, atol=1e-4)
    expected = [f"{loop.query_id},{loop.match_id},{len(loop.inliers)},{loop.pose_kind or ''}" for loop in loops]
    assert (tmp_path / "loops.csv").read_text().splitlines()[1:] == expected and len(loops) > 20
    assert rmse(corrected.poses, laps.poses[:110]) < rmse(odometry.poses, laps.poses[:110])


def test_every_method_and_every_field_of_a_result_is_reachable(build, installed, laps, lap_images, tmp_path):
    odometry = laps.odometry()
    for id, frame in enumerate(REVISIT):
        for name, values in {"image": lap_images[frame], "depth": laps.depth(frame), "pose": odometry[frame]}.items():
            values.tofile(tmp_path / f"{name}{id}")
    # A plain pipeline would wait for the end of the requests, after the server has gone.
    tapped = 'exec bash -c \'exec loopclosure "$@" < <(tee requests) > >(tee replies)\' - "$@"'
    scenario(build, tmp_path, "every_method", tapped, env=installed)
    greeting, *replies = read_all((tmp_path / "replies").read_bytes())
    sent = [(request["method"], reply) for request, reply in zip(requests_in(tmp_path), replies, strict=True)]
    assert {method for method, _ in sent} == set(greeting["methods"])
    silent = ("name_place", "remove", "set_poses", "backup")
    results = [reply["result"] for method, reply in sent if method not in silent]
    with (tmp_path / "understood").open("rb") as file:
        assert_same(list(msgpack.Unpacker(file, object_hook=from_map)), results)
    assert any(loop["information"] is not None for result in results[: len(REVISIT)] for loop in result["loops"])
    with LoopDetector(map=tmp_path / "a map.db") as whole, LoopDetector(map=tmp_path / "backup.db") as copy:
        assert len(whole) == len(copy) == len(REVISIT) - 1

    scenario(build, tmp_path, "every_argument")
    everything = requests_in(tmp_path)[0]["arguments"]
    assert set(everything) == {name for method in ("add", "query", "localize") for name in greeting["methods"][method]}


def test_opencv_and_eigen_values_arrive_as_they_are(build, tmp_path):
    scenario(build, tmp_path, "every_argument")
    single, rig, _ = (request["arguments"] for request in requests_in(tmp_path))
    pose = np.eye(4)
    pose[:3, 3] = 1, 2, 3
    features = {"points": [[1, 2]], "descriptors": [[1] * 32], "image_size": [2, 3], "angles": [90], "scales": [2]}
    arrays = {"image": [[1, 2], [6, 7], [11, 12]], "right": [[[1, 2, 3]] * 2], "depth": [[1500]], "mask": [[1, 0]]}
    arrays |= {"points3d": [[1, 2, 3]], "landmarks": np.arange(10).reshape(2, 5), "descriptor": [1, 0, 0]}
    arrays |= {"odometry": pose, "odometry_covariance": 2 * np.eye(6), "covisible": [1, 2], "near": [1, 2, 3]}
    plain = {"id": -5, "stamp_ns": 2**63 - 1, "odometry_reset": True, "candidates": [3, [0, 4]], "radius": 4}
    assert_same(single, {"frame": features} | arrays | plain)
    assert [single[name].dtype for name in ("image", "depth", "mask")] == [np.uint8, np.uint16, bool]
    assert rig["frame"][0].shape == (3, 5) and rig["frame"][1]["points"].shape == (0, 2)
    assert_same(rig["depth"], [None, [[1500]]])


def test_submit_copies_never_waits_and_keeps_the_reset_of_a_dropped_keyframe(build, tmp_path):
    scenario(build, tmp_path, "full_queue")
    added = [request["arguments"] for request in requests_in(tmp_path)][:-1]
    assert [each["id"] for each in added] == [1000, 1, 2, 3, 7, 1001, 8]
    assert all((each["frame"] == each["id"] % 256).all() for each in added)
    assert [each["id"] for each in added if each.get("odometry_reset")] == [7]
    assert [each["id"] for each in added if "odometry_covariance" not in each] == [7]


@pytest.mark.parametrize("name", ["many_threads", "dying_server"])
def test_the_client_neither_races_nor_hangs(build, tmp_path, name):
    scenario(build, tmp_path, name)


def test_a_failed_start_names_its_cause(build, tmp_path):
    greetings = {"newer": {"protocol": 2}, "refuses": {"protocol": 1, "error": {"type": "MapError", "message": "no"}}}
    for name, greeting in greetings.items():
        (tmp_path / f"{name}.bin").write_bytes(framed(msgpack.packb(greeting)))
        script(tmp_path / name, f"exec cat {name}.bin")
    script(tmp_path / "exits", "exit 3")
    script(tmp_path / "chatters", "echo Welcome; exec cat >/dev/null")
    scenario(build, tmp_path, "failed_starts")


def test_the_server_closes_its_map_when_the_client_is_killed(build, tmp_path):
    with start("--socket", "socket", "--map", "map", cwd=tmp_path) as server:
        try:
            client = subprocess.run([build / "client_test", "dying_client", ""], cwd=tmp_path, timeout=600)
            assert (client.returncode, server.wait(60)) == (-signal.SIGKILL, 0)
        finally:
            server.kill()
    assert not (tmp_path / "map-wal").exists() and not (tmp_path / "socket").exists()
    with LoopDetector(map=tmp_path / "map") as detector:
        assert len(detector) == 1
