import os
from contextlib import ExitStack, closing
from uuid import uuid4

import pytest

import ragward as rw
from ragward.stores.postgres import PostgresStore
from ragward.testing import StoreContract
from tests.postgres.server import missing, postgres_server


@pytest.fixture(scope="session")
def postgres():
    if reason := missing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with postgres_server() as server:
        yield server


@pytest.fixture
def schema():
    return f"s{uuid4().hex}"


@pytest.fixture
def open_store(postgres, schema):
    """Opens stores on one new schema, inside a tenant's context."""
    with ExitStack() as stack, rw.context("acme"):

        def open(**options):
            defaults = {"credentials": postgres.credentials(*StoreContract.TENANTS), "schema": schema}
            return stack.enter_context(closing(PostgresStore(postgres.url, **defaults | options)))

        yield open
