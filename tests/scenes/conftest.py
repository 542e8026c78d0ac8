import pytest

from tests.scenes.pictures import write_classes, write_network


@pytest.fixture(scope="session")
def class_folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"), range(10))


@pytest.fixture(scope="session")
def network_folder(tmp_path_factory):
    return write_network(tmp_path_factory.mktemp("network"))
