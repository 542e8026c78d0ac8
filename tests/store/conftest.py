import pytest

from loopclosure import Vocabulary
from loopclosure.store import MapStore
from tests.mapping.helpers import random_features
from tests.store.helpers import add


@pytest.fixture(scope="session")
def small_vocabulary():
    return Vocabulary.train([random_features(seed).descriptors for seed in range(10)], 8, 2)


@pytest.fixture
def path(small_vocabulary, tmp_path):
    """A closed map with keyframe 0, in a folder of its own."""
    path = tmp_path / "site" / "map.db"
    with MapStore(path, create=True) as store:
        store.initialise(small_vocabulary, 0)
        add(store, 0)
    return path
