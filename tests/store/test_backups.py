"""A backup is one state of the store, and appears whole or not at all."""

import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import ragward as rw
from ragward.stores.embedded import backing_up
from ragward.stores.embedded.disk import Disk
from ragward.testing import FakeEmbedder
from tests.store.support import (
    OPTIONS,
    document,
    drop_privileges,
    found,
    holds,
    in_child,
    open_rag,
    segment_files,
    set_modes,
)


class WatchedDisk(Disk):
    """Calls `before` ahead of each write, sync and renaming outside the store."""

    def __init__(self, store):
        self.before, self._store = lambda path: None, store

    def _watched(name):
        def step(self, path, *others):
            if not path.is_relative_to(self._store):
                self.before(path)
            return getattr(Disk, name)(self, path, *others)

        return step

    write, sync, rename = map(_watched, ["write", "sync", "rename"])


@pytest.fixture
def disk(folder):
    return WatchedDisk(folder)


@pytest.fixture
def rag(folder, disk):
    with open_rag(folder, disk) as rag:
        for id in "abc":
            rag.index("kb", [document(id)])
        rag.tenant("globex").delete("kb", ["gone"], sequence=4)
        yield rag


def test_a_backup_has_every_tenant_with_its_tombstones_and_aliases(rag, tmp_path):
    rag.update("kb", ["b"], principals=["other"])
    rag.alias("live", "kb")
    report = rag.backup(copy := tmp_path / "backups" / "monday")

    files = [path for path in copy.rglob("*") if path.is_file()]
    assert report == rw.BackupReport(segments=3, bytes=sum(path.stat().st_size for path in files))
    assert {stat.S_IMODE(path.stat().st_mode) for path in (copy, *copy.rglob("*"))} == {0o600, 0o700}
    assert [path.name for path in copy.parent.iterdir()] == ["monday"]
    with rw.connect(copy, embedder=FakeEmbedder(16), options=OPTIONS) as restored:
        assert (found(restored), restored.aliases()) == ({"a", "c"}, {"live": "kb"})
        assert restored.tenant("globex").index("kb", [document("gone", sequence=3)]).stale == 1
        restored.index("live", [document("d")])
    assert found(rag) == {"a", "c"}


@pytest.mark.parametrize("open_at_once", [1, 128])
def test_merges_and_erasures_during_a_backup_leave_one_state(rag, disk, tmp_path, monkeypatch, open_at_once):
    monkeypatch.setattr(backing_up, "_MAX_OPEN_SEGMENTS", open_at_once)
    rag.tenant("leaver").index("kb", [document("secret", "textmarker")])
    copied = count(1)

    def write_meanwhile(path):
        if path.suffix == ".seg" and next(copied) == 4:  # the last of the first round
            rag.tenant("leaver").erase_tenant()
            rag.delete("kb", ["a"])
            rag.compact("kb")
            rag.index("kb", [document("d")])

    disk.before = write_meanwhile
    rag.backup(copy := tmp_path / "copy")

    assert (holds(copy, "textmarker"), holds(copy, "leaver"), len(segment_files(copy))) == (False, False, 2)
    assert len(list((copy / "segments").iterdir())) == 2
    with open_rag(copy) as restored:
        assert found(restored) == {"b", "c", "d"}


def test_a_backup_ends_although_segments_come_faster_than_it_copies(rag, folder, disk, tmp_path, monkeypatch):
    monkeypatch.setattr(backing_up, "_MAX_OPEN_SEGMENTS", 1)
    numbers = count()

    def write_meanwhile(path):
        if path.suffix == ".seg" and not path.exists():
            number = next(numbers)
            assert number < 40, "the backup never catches up"
            writer.tenant(f"late {number}").index("kb", [document("a")])

    with open_rag(folder) as writer:
        disk.before = write_meanwhile
        rag.backup(copy := tmp_path / "copy")
    with open_rag(copy) as restored:
        late = [name for name in restored.tenants().names if name.startswith("late")]
        assert sorted(late) == sorted(f"late {number}" for number in range(len(late)))
        assert found(restored) == {"a", "b", "c"}


def test_a_reader_that_may_not_write_can_back_up(public):
    def back_up():
        drop_privileges()
        with open_rag(store) as reader:
            reader.backup(backups / "copy")
        with open_rag(backups / "copy") as restored:
            restored.index("kb", [document("b")])
            return found(restored)

    store, backups = public / "store", public / "backups"
    with open_rag(store) as rag:
        rag.index("kb", [document("a")])
    set_modes(store, 0o444, 0o555)
    backups.mkdir()
    backups.chmod(0o777)
    assert in_child(back_up) == {"a", "b"}


def test_backups_under_a_busy_writer_each_hold_a_prefix_of_its_writes(rag, tmp_path):
    stop, acknowledged = threading.Event(), []

    def write():
        for number in count():
            for tenant in "acme", "globex":
                rag.tenant(tenant).index("log", [document(f"{number:05}")])
            acknowledged.append(number)
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for round in range(6):
                while len(acknowledged) <= 4 * round and not writer.done():
                    stop.wait(0.01)
                before = len(acknowledged)
                rag.backup(copy := tmp_path / f"{round}")
                with open_rag(copy) as restored:
                    first, second = (
                        [int(info.id) for info in restored.tenant(each).documents("log")]
                        for each in ("acme", "globex")
                    )
                assert (first, second) == (list(range(len(first))), list(range(len(second))))
                assert before <= len(second) <= len(first) <= len(second) + 1
        finally:
            stop.set()
        writer.result()


def test_at_no_step_can_a_half_made_backup_pass_for_a_store(rag, disk, tmp_path):
    copy, draft, seen = tmp_path / "copy", tmp_path / "copy.unfinished", set()

    def open_both(_):
        for folder in filter(lambda each: any(each.rglob("*.seg")), (draft, copy)):
            try:
                with open_rag(folder) as opened:
                    seen.add((folder.name, "".join(sorted(found(opened)))))
            except rw.CorruptStoreError:
                seen.add((folder.name, "refused"))

    disk.before = open_both
    rag.backup(copy)
    assert seen == {(draft.name, "refused"), (draft.name, "abc"), (copy.name, "abc")}


def test_a_backup_that_fails_leaves_nothing_and_a_killed_one_is_replaced(rag, disk, tmp_path):
    copy = tmp_path / "backups" / "copy"

    def fill_disk(path):
        if path.suffix == ".new":
            raise OSError(28, "No space left on device")

    disk.before = fill_disk
    with pytest.raises(rw.StoreError, match="No space left"):
        rag.backup(copy)
    assert list(copy.parent.iterdir()) == []

    (left := copy.parent / "copy.unfinished" / "segments" / "00").mkdir(parents=True)
    (left.parent / ".unfinished").touch()
    (left / "old.seg").write_text("textmarker")
    disk.before = lambda path: None
    rag.backup(copy)
    assert (list(copy.parent.iterdir()), holds(copy, "textmarker")) == ([copy], False)


def test_damage_is_never_backed_up(rag, folder, tmp_path):
    segment = segment_files(folder)[0]
    segment.write_bytes(segment.read_bytes().replace(b"common text", b"common test"))
    with pytest.raises(rw.CorruptStoreError, match="no backup was made"):
        rag.backup(tmp_path / "copy")
    segment.unlink()
    with pytest.raises(rw.CorruptStoreError, match="missing"):
        rag.backup(tmp_path / "copy")
    assert list(tmp_path.glob("copy*")) == []


@pytest.mark.parametrize("is_backed_up", [False, True])
def test_a_store_with_the_name_of_a_draft_is_not_taken_for_one(rag, tmp_path, is_backed_up):
    with open_rag(tmp_path / "copy.unfinished") as other:
        other.index("kb", [document("kept")])
        if is_backed_up:  # as if it had been a draft once
            (tmp_path / "copy.unfinished" / "segments" / ".unfinished").touch()
        with pytest.raises(rw.InvalidInputError, match="is in use"):
            (other if is_backed_up else rag).backup(tmp_path / "copy")
        assert (found(other), other.verify().damage) == ({"kept"}, [])


def test_a_backup_replaces_nothing(rag, folder, tmp_path):
    (tmp_path / "notes.txt").write_text("kept")
    for target in tmp_path, tmp_path / "notes.txt", folder, folder / "segments" / "copy":
        with pytest.raises(rw.InvalidInputError):
            rag.backup(target)
    with pytest.raises(rw.InvalidInputError, match="reaches all tenants"):
        rag.tenant("acme").backup(tmp_path / "copy")
    with pytest.raises(rw.StoreError, match="there is no store"), open_rag(tmp_path / "none") as empty:
        empty.backup(tmp_path / "copy")
    with pytest.raises(rw.StoreError, match="cannot back itself up"):
        rw.connect(":memory:", embedder=FakeEmbedder()).backup(tmp_path / "copy")
    assert (tmp_path / "notes.txt").read_text() == "kept"
