import itertools

import pytest

from loopclosure import Vocabulary
from tests.vocabulary.pictures import save_pictures


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Opens bytes as a file whose name says nothing about its format."""
    folder, names = tmp_path_factory.mktemp("files"), itertools.count()

    def load(data, **options):
        path = folder / f"{next(names)}.dat"
        path.write_bytes(data)
        return Vocabulary.load(path, **options)

    return load


@pytest.fixture(scope="session")
def photographs(tmp_path_factory):
    """Enough for two shards."""
    return save_pictures(tmp_path_factory.mktemp("training") / "photographs", range(40))
