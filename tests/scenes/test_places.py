import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopclosure import LoopClosureError, LoopDetector
from loopclosure.config.places import SceneConfig
from loopclosure.places import Places, clean_name
from tests.support import run_cli


def record(label):
    return json.dumps({label: 0.8, "other": 0.2}).encode()


def walked(labels, loops=(), names=None, longest=40):
    """A letter per keyframe, whose key is its position."""
    places = Places(SceneConfig(place_keyframes=longest))
    rows = [(key, key - 1 if key else None, record(label), (names or {}).get(key)) for key, label in enumerate(labels)]
    places.restore(rows, loops)
    return places


def grouping(places):
    return [(place.text, keys) for place, keys in places.members().items()]


def test_stray_labels_are_smoothed_and_a_lasting_change_starts_a_place():
    assert grouping(walked("aaabaaabbaaaaccccbcccc")) == [("a", [*range(13)]), ("c", [*range(13, 22)])]


def test_one_scene_is_cut_into_places_of_limited_length():
    assert [len(keys) for keys in walked("a" * 25, longest=10).members().values()] == [10, 10, 5]


def test_a_revisit_joins_each_place_without_joining_the_places_to_each_other():
    # The second lap is all labelled alike, and only every other keyframe has a loop.
    places = walked("a" * 10 + "b" * 10 + "c" * 20, [(key + 20, key) for key in range(0, 20, 2)])
    first, second = places.members().values()
    assert first == [*range(10), *range(20, 30)] and second == [*range(10, 20), *range(30, 40)]


def test_a_name_follows_loops_both_ways_but_no_further():
    places = walked(
        "a" * 60, [(22, 2), (25, 5), (42, 22), (50, 15)], {**dict.fromkeys(range(8), "dock"), 50: "lift"}, 20
    )
    named = {text: keys for text, keys in grouping(places) if text != "a"}
    assert named == {"dock": [*range(8), 22, 23, 24, 25, 42], "lift": [15, 50]}
    assert places.locate(3, None).name == "dock"
    assert (places.locate(None, record("z")).label, places.locate(None, None)) == ("z", None)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 9)), min_size=1, max_size=9), st.randoms())
def test_places_built_step_by_step_equal_restored_ones_and_outlive_removal(runs, random):
    labels = "".join(label * count for label, count in runs)
    loops = [(key, random.randrange(key - 12)) for key in range(13, len(labels)) if random.random() < 0.3]
    places = Places(SceneConfig(place_keyframes=12))
    for key, label in enumerate(labels):
        places.add(key, key - 1 if key else None, record(label))
        for loop in (loop for loop in loops if loop[0] == key):
            places.join(*loop)
        assert places.of(key).label in ("a", "b", "unknown")
    assert places.members() == walked(labels, loops, longest=12).members()
    kept = set(range(len(labels)))
    for key in random.sample(sorted(kept), len(kept) // 2):
        places.remove(key)
        kept.remove(key)
    members = places.members()
    assert sorted(key for keys in members.values() for key in keys) == sorted(kept)
    assert all(place.id == keys[0] and 0 < place.probability <= 1 for place, keys in members.items())


def test_names_are_tidied_or_refused():
    assert clean_name("  aisle\t7\n") == "aisle 7"
    for text in ("", " ", "x" * 201, "bell\a"):
        with pytest.raises(LoopClosureError, match="name"):
            clean_name(text)


def test_a_run_labels_places_and_a_named_one_is_found_again(lap_folder, lap_images, tmp_path):
    command = "run", lap_folder / "images", "--every-frame", "--end", 110
    assert run_cli(*command, "--out", tmp_path / "run", "--scenes", "--map", tmp_path / "map") == 0
    places, keyframes, loops = (
        list(csv.DictReader((tmp_path / "run" / f"{name}.csv").read_text().splitlines()))
        for name in ("places", "keyframes", "loops")
    )
    assert sum(int(place["keyframes"]) for place in places) == len(keyframes) and len(loops) > 10
    assert {(row["place"], row["label"]) for row in keyframes} == {(row["place"], row["label"]) for row in places}
    assert all(keyframes[int(loop["query"])]["place"] == keyframes[int(loop["match"])]["place"] for loop in loops)
    assert run_cli("map", "label", tmp_path / "map", "aisle 7", "--keyframes", 45, 55) == 0
    with LoopDetector(map=tmp_path / "map", read_only=True) as detector:
        assert [detector.query(lap_images[frame]).place.name for frame in (50, 70)] == ["aisle 7", None]


def test_keyframes_that_disagree_give_their_place_no_label():
    (place,) = walked("abc" * 4).members()
    assert place.label == "unknown" and place.probability > 0.5
