"""The thread contract, and the background worker."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from loopclosure import BackgroundDetector, LoopClosureError, LoopDetector
from tests.mapping.helpers import feed, outcome, pose, random_features, rmse


def test_queries_and_optimisation_beside_adding_change_no_loop(tour, tmp_path):
    expected = feed(LoopDetector(camera=tour.camera), tour.with_depth, odometry=tour.odometry)
    done, answered = threading.Event(), []

    def keep_querying():
        while not done.wait(0.002):
            if len(detector) > 10:
                answered.append(detector.query(tour.features[5]).candidates[0].match_id)

    def keep_optimising():
        while sys.version_info >= (3, 11) and not done.wait(0.05):
            detector.optimise()

    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db") as detector, ThreadPoolExecutor() as pool:
        others = [pool.submit(job) for job in (keep_querying, keep_querying, keep_optimising)]
        try:
            loops = feed(detector, tour.with_depth, odometry=tour.odometry)
        finally:
            done.set()
        assert [job.result() for job in others] == [None] * 3
        assert rmse(detector.trajectory().poses[-10:], tour.poses[-10:]) < 0.2
    assert [(loop.query_id, loop.match_id, loop.score) for loop in loops] == [
        (loop.query_id, loop.match_id, loop.score) for loop in expected
    ]
    assert set(answered) == {5}


def test_the_long_kernels_release_the_gil(tour):
    LoopDetector(camera=tour.camera)
    modules = [module for name, module in sys.modules.items() if name.startswith("loopclosure")]
    kernels = [value for module in modules for value in vars(module).values() if hasattr(value, "targetoptions")]
    called = [kernel for kernel in kernels if not kernel.targetoptions.get("no_cpython_wrapper")]
    keeping = {kernel.__name__ for kernel in called if not kernel.targetoptions.get("nogil")}
    long_running = {"_extract_level", "_pool", "descend", "vote", "_rough", "_exact", "match_along_roll", "_agreement"}
    assert long_running <= {kernel.__name__ for kernel in called} - keeping


def test_the_worker_gives_the_same_results_from_a_reused_buffer(tour):
    indices, plain = [*range(10), *range(tour.first_lap - 10, tour.first_lap + 18)], LoopDetector()
    buffer = np.empty_like(tour.images[0])
    with BackgroundDetector(LoopDetector(), capacity=100) as worker:
        for index in indices:
            buffer[:] = tour.images[index]
            assert worker.submit(buffer, id=index, covisible=iter([index - 1]))
    expected = [outcome(plain.add(tour.images[index], id=index, covisible=[index - 1])) for index in indices]
    assert [outcome(result) for result in worker.poll()][: len(indices)] == expected
    assert (worker.poll(), worker.pending, worker.dropped) == ([], 0, 0)
    with pytest.raises(LoopClosureError, match="closed"):
        worker.submit(buffer)


def test_a_full_queue_drops_frames_but_not_their_resets():
    busy, go_on, results = threading.Event(), threading.Event(), []

    def slowly(result):
        results.append(result)
        busy.set()
        go_on.wait()

    with BackgroundDetector(LoopDetector(), capacity=2, on_result=slowly) as worker:
        worker.submit(random_features(0), 0, odometry=np.eye(4))
        busy.wait()
        taken = [worker.submit(random_features(n), n, odometry=np.eye(4), odometry_reset=n == 3) for n in range(1, 5)]
        go_on.set()
        worker.wait()
        worker.submit(random_features(5), 5, odometry=pose((0.1, 0, 0)))
    assert (taken, worker.dropped) == ([True, True, False, False], 2)
    assert [(result.id, result.origin) for result in results] == [(0, 0), (1, 0), (2, 0), (5, 3)]


def test_an_error_costs_only_its_own_frame():
    with BackgroundDetector(LoopDetector()) as worker:
        for id in (1, 1, 2):
            worker.submit(random_features(id), id)
        worker.wait()
        with pytest.raises(LoopClosureError, match="already used"):
            worker.poll()
        assert [result.id for result in worker.poll()] == [1, 2]
    errors = []
    with BackgroundDetector(LoopDetector(), on_result=lambda result: 1 / result.id, on_error=errors.append) as worker:
        for frame in (random_features(0), None, random_features(1)):
            worker.submit(frame)
    assert [type(error).__name__ for error in errors] == ["ZeroDivisionError", "InputError"]
    assert len(worker.detector) == 2


def test_a_read_only_detector_is_queried(tour, lap_map):
    with (
        LoopDetector(camera=tour.camera, map=lap_map, read_only=True) as detector,
        BackgroundDetector(detector) as worker,
    ):
        worker.submit(tour.images[-5], id=77, near=tour.poses[-5][:3, 3])
    (result,) = worker.poll()
    assert result.id == 77 and np.allclose(result.pose, tour.poses[-5], atol=0.05)
