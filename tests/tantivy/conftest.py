import pytest

import ragward as rw


@pytest.fixture(autouse=True)
def tenant():
    with rw.context("acme"):
        yield
