import shutil

import cv2
import numpy as np
import pytest
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_typestore

from loopclosure import LoopClosureError, Vocabulary
from loopclosure.training import clustering, shards
from loopclosure.training.vocabularies import train_vocabulary
from tests.vocabulary.pictures import picture, save_pictures
from tests.vocabulary.samples import random_descriptors

SMALL = {"branches": 4, "levels": 3, "config": {"features": {"count": 100}}}


def write_bag(path, seeds, topics=("/camera",)):
    store = get_typestore(Stores.ROS1_NOETIC)
    image, header = store.types["sensor_msgs/msg/Image"], store.types["std_msgs/msg/Header"]
    with Writer(path) as bag:
        for topic in topics:
            connection = bag.add_connection(topic, image.__msgtype__, typestore=store)
            for seed in seeds:
                stamp = header(0, store.types["builtin_interfaces/msg/Time"](seed, 0), "camera")
                message = image(stamp, 120, 160, "mono8", 0, 160, picture(seed).ravel())
                bag.write(connection, seed * 10**9, store.serialize_ros1(message, image.__msgtype__))


def write_video(path, seeds):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (160, 120))
    for seed in seeds:
        video.write(cv2.cvtColor(picture(seed), cv2.COLOR_GRAY2BGR))
    video.release()


def test_every_kind_of_source_counts_whether_named_or_found_in_a_folder(tmp_path):
    save_pictures(tmp_path / "día 1" / "images", range(3))
    save_pictures(tmp_path / "día 1" / "depth", range(3, 6))
    (tmp_path / "día 1" / "Thumbs.db").write_text("other")
    (tmp_path / "día 1" / "up").symlink_to(tmp_path / "día 1")
    write_bag(tmp_path / "walk.bag", range(10, 50))
    write_video(tmp_path / "walk.avi", range(50, 90))
    np.save(tmp_path / "image.npy", random_descriptors(300))
    np.save(tmp_path / "many.npy", random_descriptors(5500))
    np.save(tmp_path / "stack.npy", random_descriptors(200).reshape(4, 50, 32))
    named = train_vocabulary(sorted(tmp_path.iterdir()), **SMALL)
    frames = {source["name"]: source["frames"] for source in named.origin["sources"]}
    assert frames == {"día 1": 3, "walk.bag": 40, "walk.avi": 40, "image.npy": 1, "many.npy": 6, "stack.npy": 4}
    assert named.origin["training"]["images"] == 94
    assert train_vocabulary(tmp_path, **SMALL).fingerprint == named.fingerprint


def test_the_topic_picks_a_bags_camera_and_leaves_videos_alone(tmp_path):
    write_bag(tmp_path / "two.bag", range(1, 4), ("/front", "/rear"))
    write_video(tmp_path / "walk.avi", range(4, 6))
    with pytest.raises(LoopClosureError, match=r"/front.*/rear"):
        train_vocabulary(tmp_path)
    origin = train_vocabulary(tmp_path, config={"source": {"topic": "/rear"}}).origin
    assert (origin["topic"], origin["training"]["images"]) == ("/rear", 5)


@pytest.mark.parametrize(("descriptor", "levels"), [("orb", 3), ("rootsift", 2), ("sift", 1)])
def test_the_bytes_depend_on_the_seed_but_not_on_workers_or_paths(tmp_path, photographs, descriptor, levels):
    options = SMALL | {"descriptor": descriptor, "levels": levels}
    moved = shutil.copytree(photographs, tmp_path / photographs.name)
    train_vocabulary(photographs, tmp_path / "a.lcvoc", workers=1, **options)
    train_vocabulary(moved, tmp_path / "b.lcvoc", workers=3, **options)
    assert (tmp_path / "a.lcvoc").read_bytes() == (tmp_path / "b.lcvoc").read_bytes()
    vocabulary = Vocabulary.load(tmp_path / "a.lcvoc")
    assert (vocabulary.descriptor, vocabulary.size) == (descriptor, 4**levels)
    assert train_vocabulary(moved, seed=1, **options).fingerprint != vocabulary.fingerprint


@pytest.mark.parametrize(("branches", "levels"), [(3, 5), (70, 2)])
def test_weights_and_usage_are_those_of_the_training_images(tmp_path, branches, levels):
    images = random_descriptors(2000, 61).reshape(100, 20, 61)
    np.save(tmp_path / "d.npy", images)
    vocabulary = train_vocabulary(tmp_path, branches=branches, levels=levels)
    words = np.array([vocabulary.words(image) for image in images])
    holders = [(words == word).any(axis=1).sum() for word in range(vocabulary.size)]
    np.testing.assert_allclose(vocabulary.weights, np.log(100 / np.array(holders)), rtol=1e-6)
    shares = np.bincount(words.ravel()) / 2000
    assert vocabulary.origin["training"]["balance"] == pytest.approx(np.prod(shares**-shares) / len(shares), abs=1e-4)


def test_useless_frames_are_skipped_and_counted(tmp_path, photographs, caplog):
    folder = shutil.copytree(photographs, tmp_path / "photographs")
    noise = np.random.default_rng(0).normal(0, 3, (120, 160))
    for name, seed in (("0b", 0), ("99", 1)):  # Next to its original, and in another shard.
        cv2.imwrite(str(folder / f"{name}.png"), (0.7 * picture(seed) + 20 + noise).astype(np.uint8))
    cv2.imwrite(str(folder / "wall.png"), np.full((120, 160), 200, np.uint8))
    (folder / "broken.jpg").write_text("not a picture")
    origin = train_vocabulary(folder, **SMALL).origin
    assert origin["skipped"] == {"duplicates": 2, "featureless": 1, "unreadable": 1, "beyond_memory": 0}
    assert origin["training"]["images"] == 40
    assert "cannot be read" in caplog.text
    assert train_vocabulary(folder, keep_duplicates=True, **SMALL).origin["training"]["images"] == 42


def test_a_memory_budget_samples_the_whole_input_evenly(tmp_path):
    frames = np.repeat(np.arange(200, dtype=np.float32), 500 * 8).reshape(200, 500, 8)
    np.save(tmp_path / "d.npy", frames)
    vocabulary = train_vocabulary(tmp_path, branches=200, levels=1, memory_mb=1)
    taken = np.sort(vocabulary.tree.centres[:, 0])
    assert 0.5 * 2**20 < 3 * frames[0].nbytes * len(taken) <= 2**20
    assert np.diff([0, *taken, 199]).max() <= 200 / len(taken) + 1
    assert vocabulary.origin["skipped"]["beyond_memory"] == 200 - len(taken)


def test_sift_stored_as_bytes_is_clustered_as_numbers(tmp_path):
    np.save(tmp_path / "d.npy", random_descriptors(300, 128))
    assert not train_vocabulary(tmp_path, descriptor="sift", **SMALL).is_binary


def interrupted(photographs, out, at):
    def progress(stage, done, total):
        if stage == at and done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_vocabulary(photographs, out, progress=progress, **SMALL)


def test_an_interrupted_run_resumes_without_repeating_work(tmp_path, photographs, monkeypatch):
    expected, out = train_vocabulary(photographs, **SMALL).to_bytes(), tmp_path / "v.lcvoc"
    out.write_text("old")
    interrupted(photographs, out, "Clustering the branches")
    assert out.read_text() == "old"
    monkeypatch.delattr(shards, "read_images")
    monkeypatch.delattr(clustering, "grow")
    train_vocabulary(photographs, out, **SMALL)
    assert out.read_bytes() == expected
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("change", ["picture", "seed", "features", "damage"])
def test_a_stale_checkpoint_is_not_used(tmp_path, photographs, change):
    folder, out = shutil.copytree(photographs, tmp_path / "photographs"), tmp_path / "v.lcvoc"
    interrupted(folder, out, "Weighing the words")
    options = SMALL | {"seed": {"seed": 1}, "features": {"config": {"features": {"count": 90}}}}.get(change, {})
    if change == "picture":
        cv2.imwrite(str(folder / "3.png"), picture(77))
    if change == "damage":
        for cut, path in enumerate((tmp_path / ".v.lcvoc.checkpoint").iterdir()):
            path.write_bytes(path.read_bytes()[: 100 * cut])
    assert train_vocabulary(folder, out, **options).to_bytes() == train_vocabulary(folder, **options).to_bytes()


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ([], {}, "holds no images"),
        ([np.ones((99, 32), np.uint8)], {}, "all the same"),
        ([np.ones((0, 32), np.uint8)], {}, "no frame has descriptors"),
        ([np.ones((9, 32), int)], {}, "0.npy.*not int64"),
        ([np.ones(32, np.uint8)], {}, r"shape \(32,\)"),
        ([np.eye(8), np.full((9, 8), np.nan)], {}, "1.npy.*finite"),
        ([random_descriptors(9), random_descriptors(9, 48)], {}, r"32-byte binary \(0.npy\) and 48-byte"),
        ([random_descriptors(9)], {"descriptor": "surf"}, "unknown descriptor"),
        ([random_descriptors(9)], {"descriptor": "sift"}, "cannot be 'sift'"),
        ([random_descriptors(9)], {"memory_mb": 0}, "cannot hold a frame"),
        ([random_descriptors(9)], {"workers": 0}, "at least 1"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing_behind(tmp_path, arrays, options, cause):
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array)
    with pytest.raises(LoopClosureError, match=cause):
        train_vocabulary(tmp_path, tmp_path / "v.lcvoc", **options)
    assert len(list(tmp_path.iterdir())) == len(arrays)


def test_sources_and_outputs_that_cannot_work_are_refused(tmp_path, photographs):
    np.save(tmp_path / "d.npy", random_descriptors(9, 48))
    for sources, out, cause in [
        ([tmp_path / "absent"], None, "does not exist"),
        ([], None, "nothing to train on"),
        ([photographs, tmp_path], None, "not 'binary' ones"),
        ([photographs], photographs / "0.png", "is an input too"),
        ([photographs], tmp_path, "it is a folder"),
        ([tmp_path], tmp_path / "v.txt", "only 32-byte"),
    ]:
        with pytest.raises(LoopClosureError, match=cause):
            train_vocabulary(sources, out, progress=lambda *_: pytest.fail("the work began"))


def test_fewer_descriptors_than_branches_give_a_smaller_tree(tmp_path):
    np.save(tmp_path / "d.npy", random_descriptors(5))
    assert train_vocabulary(tmp_path).size == 5
