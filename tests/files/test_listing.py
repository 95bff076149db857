import os

import pytest

import ragward as rw
from ragward.files.listing import list_files


@pytest.fixture
def root(tmp_path):
    names = "a.md B.TXT c.png sub/d.rst.txt .git/e.md ._a.md store/f.txt ../outside.md ../linked/g.md"
    (tmp_path / "docs").mkdir()
    for name in names.split():
        (path := tmp_path / "docs" / name).parent.mkdir(exist_ok=True)
        path.touch()
    return (tmp_path / "docs").resolve()


def sources(root, *paths):
    listing = list_files(map(str, paths or [root]), root / "store")
    assert not listing.failures
    return {file.source: file.path for _, file in listing.files.values()}


def test_hidden_names_the_store_and_other_kinds_are_skipped(root):
    os.mkfifo(root / "pipe.txt")
    assert list(sources(root)) == ["B.TXT", "a.md", "sub/d.rst.txt"]


def test_links_are_followed_once_and_never_in_a_loop(root):
    links = {"sub/top": "..", "up": "..", "self.md": "self.md", "dead.md": "no", "0": "sub", "x": "../linked"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    found = sources(root)
    assert sorted(found) == ["B.TXT", "a.md", "sub/d.rst.txt", "x/g.md"]
    assert found["x/g.md"] == root.parent / "linked/g.md"


def test_every_spelling_of_a_path_gives_the_same_files(root, monkeypatch):
    (root.parent / "alias").symlink_to(root)
    monkeypatch.chdir(root / "sub")
    assert sources(root) == sources(root, "..") == sources(root, "../../alias/", "../a.md")


def test_a_missing_path_is_refused_and_a_named_file_of_another_kind_fails(root):
    with pytest.raises(rw.InvalidInputError, match=r"typo.*No such file"):
        sources(root, root / "typo")
    (failure,) = list_files([str(root / "c.png")], root / "store").failures
    assert failure.id == str(root / "c.png")
