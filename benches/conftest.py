"""`pytest benches` takes --passages, --small-passages and --text. `-k postgres` picks a store."""

import itertools
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from corpus.workload import FULL_SIZE, Recipe, default_cache

import ragward as rw
from benches.run import Run


class Backend(NamedTuple):
    run: Run  # of the size that suits the store
    connect: Callable[[rw.Embedder], rw.Rag]  # to a new, empty store each time


class Everyone(NamedTuple):
    """A resolver that gives all tenants one credential."""

    fields: dict[str, str]

    def resolve(self, key):
        return self.fields


def pytest_addoption(parser):
    parser.addoption("--passages", type=int, default=FULL_SIZE, help="the size of the workload")
    parser.addoption("--small-passages", type=int, default=3000, help="its most, outside the embedded store")
    parser.addoption("--text", type=Path, help="a folder of text, in place of the Debian packages")


@pytest.fixture(scope="session")
def run_of(pytestconfig, tmp_path_factory):
    @cache
    def run_of(passages):
        recipe = Recipe(passages, pytestconfig.getoption("text"), default_cache())
        return Run(recipe, tmp_path_factory.mktemp("bench"))

    return run_of


@pytest.fixture(scope="session")
def run(pytestconfig, run_of):
    return run_of(pytestconfig.getoption("passages"))


@pytest.fixture(scope="session", params=["embedded", "memory", "tantivy", "postgres", "qdrant"])
def backend(request, pytestconfig, run, run_of, tmp_path_factory):
    """tantivy is in front of the embedded store. Qdrant is the tests' front, which shares our interpreter."""
    if request.param != "embedded":
        run = run_of(min(run.recipe.passages, pytestconfig.getoption("small_passages")))
    with ExitStack() as servers:
        target, settings = _reach(request.param, tmp_path_factory, servers)
        numbers = itertools.count()
        yield Backend(run, lambda embedder: rw.connect(target(next(numbers)), embedder=embedder, **settings))


def _reach(store, tmp_path_factory, servers):
    """A function from a number to a target, and the other arguments of `connect`."""
    if store == "postgres":
        from tests.postgres.server import missing, postgres_server

        if reason := missing():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        server = servers.enter_context(postgres_server(durable=True))
        credentials = Everyone({"user": server.user, "password": server.password})
        return lambda number: f"{server.url}?schema=s{number}", {"credentials": credentials}
    if store == "qdrant":
        from tests.qdrant.front import KEY, qdrant_front

        front = servers.enter_context(qdrant_front())
        return lambda number: f"{front.url}?prefix=s{number}", {"credentials": Everyone({"api_key": KEY})}
    if store == "memory":
        return lambda _: ":memory:", {}
    return lambda _: tmp_path_factory.mktemp(store), {"lexical": "tantivy"} if store == "tantivy" else {}
