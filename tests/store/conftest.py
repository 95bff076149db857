import tempfile
from pathlib import Path

import pytest

import ragward as rw
from tests.store.support import warm_up


@pytest.fixture(scope="session", autouse=True)
def _warm(tmp_path_factory):
    warm_up(tmp_path_factory.mktemp("warm"))


@pytest.fixture(autouse=True)
def _tenant():
    with rw.context(tenant="acme"):
        yield


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def public():
    """A folder that another user can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)
