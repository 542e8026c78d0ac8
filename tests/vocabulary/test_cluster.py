import os
import signal
import socket

import numpy as np
import pytest
from distributed import Client, LocalCluster

from loopclosure import LoopClosureError, parallel
from loopclosure.training.vocabularies import train_vocabulary
from tests.vocabulary.pictures import save_pictures

pytestmark = pytest.mark.slow


def start_cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(2) as running:
        yield running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_pictures(tmp_path_factory.mktemp("cluster"), range(130))


@pytest.mark.parametrize("options", [{}, {"descriptor": "rootsift", "branches": 4, "levels": 2}])
def test_a_cluster_gives_the_bytes_of_the_local_run(cluster, folder, tmp_path, options):
    train_vocabulary(folder, tmp_path / "v.lcvoc", scheduler=cluster.scheduler_address, **options)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [train_vocabulary(folder, **options).to_bytes()]


@pytest.mark.parametrize("at", ["Extracting", "Clustering the branches"])
def test_killing_a_worker_changes_nothing(cluster, folder, at):
    killed = []
    with Client(cluster.scheduler_address, set_as_default=False) as client:
        client.wait_for_workers(2, 60)
        processes = client.run(os.getpid)

        def progress(stage, done, total):
            if stage == at and done == 2:
                held = client.has_what()
                killed.append(processes[max(held, key=lambda worker: len(held[worker]))])
                os.kill(killed[0], signal.SIGKILL)

        vocabulary = train_vocabulary(folder, scheduler=cluster.scheduler_address, progress=progress)
    assert killed
    assert vocabulary.to_bytes() == train_vocabulary(folder).to_bytes()


def test_an_error_on_a_worker_reaches_the_caller(cluster, tmp_path):
    np.save(tmp_path / "d.npy", np.ones((99, 32), np.uint8))
    with pytest.raises(LoopClosureError, match="all the same"):
        train_vocabulary(tmp_path, scheduler=cluster.scheduler_address)


def test_workers_that_cannot_see_the_sources_say_so(cluster, tmp_path, monkeypatch):
    folder = save_pictures(tmp_path / "pictures", range(3))
    open_pool = parallel.open_pool

    def hide_then_open(*arguments):
        (folder / "1.png").unlink()
        return open_pool(*arguments)

    monkeypatch.setattr("loopclosure.training.vocabularies.open_pool", hide_then_open)
    with pytest.raises(LoopClosureError, match=r"1\.png.*same path"):
        train_vocabulary(folder, scheduler=cluster.scheduler_address)


def test_a_scheduler_without_workers_is_an_error(folder, monkeypatch):
    monkeypatch.setattr(parallel, "WORKER_SECONDS", 0.2)
    with start_cluster(0) as empty, pytest.raises(LoopClosureError, match="no worker"):
        train_vocabulary(folder, scheduler=empty.scheduler_address)


def test_an_address_without_a_scheduler_is_an_error(folder, monkeypatch):
    monkeypatch.setattr(parallel, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{reserved.getsockname()[1]}", "tcp://127.0.0.1:port", ""):
            with pytest.raises(LoopClosureError, match="scheduler"):
                train_vocabulary(folder, scheduler=address)
