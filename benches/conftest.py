"""`pytest benches` takes the workload's options: --passages and --text."""

from pathlib import Path

import pytest
from corpus.workload import FULL_SIZE, Recipe, default_cache

from benches.run import Run


def pytest_addoption(parser):
    parser.addoption("--passages", type=int, default=FULL_SIZE, help="the size of the workload")
    parser.addoption("--text", type=Path, help="a folder of text, in place of the Debian packages")


@pytest.fixture(scope="session")
def run(request, tmp_path_factory):
    recipe = Recipe(request.config.getoption("passages"), request.config.getoption("text"), default_cache())
    return Run(recipe, tmp_path_factory.mktemp("bench"))
