import re
import shlex
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ragward.model.extras import MissingExtraError, needs_extra

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SOURCE = "".join(path.read_text() for path in (ROOT / "engine").rglob("*.py"))


def advised(extra):
    with (
        pytest.raises(MissingExtraError, match=f"absent is not.* {extra!r} extra") as raised,
        needs_extra(extra),
    ):
        import_module("absent")
    pip, install, *packages = shlex.split(str(raised.value).split("`")[1])
    assert (pip, install) == ("pip", "install")
    return set(map(Requirement, packages))


@pytest.mark.parametrize("extra", ["files", "mcp", "postgres"])
def test_the_error_gives_a_command_that_installs_the_extras_own_packages(extra):
    assert advised(extra) == set(map(Requirement, EXTRAS[extra]))


@pytest.mark.parametrize("extra", sorted(set(re.findall(r'needs_extra\("(.+?)"\)', SOURCE))))
def test_no_error_advises_installing_ragward_by_name(extra):
    assert "ragward" not in {each.name for each in advised(extra)}
