"""Syncs of a folder and its grants give the same documents with switches between them as without."""

import random
from pathlib import Path

import pytest

from tests.cli.conftest import move, write, write_rows

GROUPS = "g1", "g2", "g3"
FILES = "drive/a.txt", "drive/hr/b.txt", "drive/hr/c.txt", "drive/it/d.txt"


@pytest.mark.parametrize("seed", range(4))
def test_syncs_are_unaffected_by_switches(ragward, seed):
    draw = random.Random(seed)

    def in_both(line):
        switched, plain = (ragward(f"{line} --store {store}") for store in ("switched", "plain"))
        assert switched.status == plain.status, (line, switched.err, plain.err)

    def listed(store):
        return ragward.json(f"list --store {store}")["documents"]

    def step():
        file, other = draw.sample(FILES, 2)
        group, heir = draw.sample(GROUPS, 2)
        match draw.randrange(9):
            case 0:
                write(file, f"Text {draw.random()}.")
            case 1:
                Path(file).unlink(missing_ok=True)
            case 2 if Path(file).exists():
                move(file, other)
            case 3:
                in_both(f"index {draw.choice([file, Path(file).parent])} --principal {group}")
            case 4:
                in_both(f"update {Path(file).resolve()} --principal {group}")
            case 5:
                in_both(f"rename-principal {group} {heir}")
            case 6:
                in_both(f"patch --holding {group} --remove-principal {group}")
            case 7:
                write_rows("drive/t.jsonl", *({"id": id, "content": group} for id in draw.sample("xyz", 2)))
        if draw.random() < 0.6:
            in_both("index drive --prune")

    for file in FILES:
        write(file, f"Text of {file}.")
    in_both("index drive --principal g1")
    ragward.json("reindex second --store switched")
    for target in ["second", "default"] * 2:
        for _ in range(3):
            step()
        ragward.json(f"alias default {target} --store switched")
        assert listed("switched") == listed("plain")
    write("drive/hr/new.txt", "It takes the grants that were carried over.")
    in_both("index drive --prune")
    assert listed("switched") == listed("plain")
    assert ragward.stored("principals", "--store switched")["new.txt"]
