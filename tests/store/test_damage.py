"""Damage gives a `CorruptStoreError` that names the file, or else the same answer as before."""

import os
import random
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

import ragward as rw
from ragward.stores.census import index_name
from ragward.stores.embedded.catalog import table_of
from ragward.stores.embedded.segment.checked_file import Seal
from ragward.stores.embedded.segment.file import HEADER
from ragward.stores.embedded.segment.partitions import PARTITION_SECTIONS
from ragward.stores.embedded.segment.segment import Segment
from tests.store.support import READER, document, found, open_rag, segment_files

PAGE = 4096
PART = index_name("acme", "kb")


def fill(folder):
    with open_rag(folder) as rag:
        rag.index(
            "kb", [document(f"{n}", f"# common\nw{n % 7} only{n}", metadata={"n": n % 2}) for n in range(300)]
        )
        rag.index("kb", [document("late", title="Late")])
        rag.update("kb", ["7"], principals=["principal-marker"])
        rag.delete("kb", ["8", "unknown"], sequence=5)
        with rw.context(tenant="mourner"):  # who has nothing but a tombstone
            rag.delete("kb", ["8"], sequence=5)


def replay(rag, tenant):
    """Stale while the tombstone stands, and so it changes nothing."""
    with rw.context(tenant=tenant):
        return rag.index("kb", [document("8", sequence=4)]).stale


def hits(rag, query, **options):
    return rag.search("kb", query, **{"principals": READER, "top_k": 10, **options}).hits


QUESTIONS = [
    lambda rag: hits(rag, "common w3 only9"),
    lambda rag: hits(rag, "only7 only8", principals=["principal-marker"], where={"n": 1}),
    lambda rag: hits(rag, "late", mode="vector", exact=True),
    lambda rag: rag.get("kb", "299", principals=READER),
    lambda rag: rag.collections(),
    lambda rag: replay(rag, "acme"),
    lambda rag: replay(rag, "mourner"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage") / "store"
    with rw.context(tenant="acme"):
        fill(folder)
        with open_rag(folder) as rag:
            return folder, [question(rag) for question in QUESTIONS]


@pytest.fixture
def store(original, folder):
    return shutil.copytree(original[0], folder)


@contextmanager
def flipped(path, position, bits=1):
    def flip():
        with path.open("r+b") as file:
            (byte,) = os.pread(file.fileno(), 1, position)
            os.pwrite(file.fileno(), bytes([byte ^ bits]), position)

    flip()
    yield
    flip()


def refusals(folder, path, answers, questions=QUESTIONS):
    """How many questions were refused, and whether `verify` complained. Nothing may be answered wrongly."""
    refused = []
    try:
        rag = open_rag(folder, dimensions=getattr(questions, "dimensions", 16))
    except rw.CorruptStoreError as error:
        refused, damage = [str(error)] * len(questions), [str(error)]
    else:
        with rag:
            for question, answer in zip(questions, answers, strict=True):
                try:
                    assert question(rag) == answer
                except rw.CorruptStoreError as error:
                    refused.append(str(error))
            damage = rag.verify().damage
    assert all(str(path) in message for message in refused + damage)
    assert damage or not refused, "verify missed it"
    return len(refused), bool(damage)


def largest_segment(folder):
    return max(segment_files(folder), key=lambda path: path.stat().st_size)


def spans_of(path):
    """Where the header, each section, the directory and the checksums lie. These segments lack partitions."""
    file = Segment(path, Seal.of(path)).file
    assert not any(map(file.length, PARTITION_SECTIONS))
    spans = {section.name: span for section, span in file.spans.items() if section not in PARTITION_SECTIONS}
    directory = max(stop for _, stop in spans.values()), file.size
    checksums = file.size, path.stat().st_size
    return {"header": (0, HEADER.size), **spans, "directory": directory, "checksums": checksums}


def test_the_undamaged_store_answers_every_question(original, store):
    assert all(original[1])
    assert refusals(store, store, original[1]) == (0, False)


def test_a_flipped_byte_anywhere_in_a_small_segment_is_refused(original, store):
    path, chance = largest_segment(store), random.Random(1)
    for start, stop in spans_of(path).values():
        for position in (start, chance.randrange(start, stop), stop - 1):
            with flipped(path, position, 1 << chance.randrange(8)):
                assert refusals(store, path, original[1]) == (len(QUESTIONS) - 1, True), position


def test_a_segment_of_another_length_is_refused(original, store):
    path = largest_segment(store)
    data = path.read_bytes()
    for length in (0, 1, 199, PAGE, len(data) // 2, len(data) - 8, len(data) - 1, len(data) + 1):
        path.write_bytes(data[:length].ljust(length))
        assert refusals(store, path, original[1]) == (len(QUESTIONS) - 1, True), length


def test_a_large_segment_is_checked_as_it_is_read(folder):
    class Questions(list):
        dimensions = 1024

    count = 2100
    with open_rag(folder, dimensions=Questions.dimensions) as rag:
        rag.index("kb", [document(f"{n}", f"# common\nw{n % 100} only{n}") for n in range(count)])
        questions = Questions(
            [
                lambda rag: hits(rag, "common w0 only0"),
                lambda rag: hits(rag, "common", mode="lexical"),
                lambda rag: hits(rag, "only5", mode="vector", exact=True),
                lambda rag: rag.get("kb", f"{count - 1}", principals=READER),
                lambda rag: rag.documents("kb", where={"absent": 1}),
            ]
        )
        answers = [question(rag) for question in questions]
    (path,) = segment_files(folder)
    assert path.stat().st_size > 2**23
    chance = random.Random(2)
    for name, (start, stop) in spans_of(path).items():
        for position in (start, chance.randrange(start, stop), stop - 1):
            with flipped(path, position, 0x40):
                _, noticed = refusals(folder, path, answers, questions)
            assert noticed, name
    middle = sum(spans_of(path)["vectors"]) // 2  # the ends share their checksums with other sections
    with flipped(path, middle, 0x40):
        refused, _ = refusals(folder, path, answers, questions)
    assert 0 < refused < len(questions), "opening must not read every vector"

    # Damage must not be laundered into a new segment, by reuse of a vector or by a merge.
    with flipped(path, middle), open_rag(folder, dimensions=1024) as rag:
        with pytest.raises(rw.CorruptStoreError, match=path.name):
            rag.index("kb", [document("copy", f"# common\nw{count // 2 % 100} only{count // 2}")])
        rag.delete("kb", ["0"])
        with pytest.raises(rw.CorruptStoreError, match=path.name):
            rag.compact("kb")


def catalog_positions(data, chance):
    """The file's header, each page's header and first pointers, each copy of a key, and some of the rest."""
    positions = {*range(100), *(page + at for page in range(0, len(data), PAGE) for at in (0, 4, 8, 9, 11))}
    for text in (b"CREATE TABLE", b"collections", PART.encode(), index_name("mourner", "kb").encode()):
        at = -1
        while (at := data.find(text, at + 1)) >= 0:
            positions |= {at - 2, at + 3, at + len(text), at + len(text) + 9}
    used = [position for position, byte in enumerate(data) if byte]
    return sorted(position for position in positions | {*chance.sample(used, 40)} if position < len(data))


def test_a_flipped_byte_in_the_catalog_never_gives_a_wrong_answer(original, store):
    path, chance, noticed = store / "catalog.sqlite", random.Random(3), 0
    data = path.read_bytes()
    for position in catalog_positions(data, chance):
        bits = 1 << chance.randrange(8)
        path.write_bytes(data[:position] + bytes([data[position] ^ bits]) + data[position + 1 :])
        try:
            noticed += refusals(store, path, original[1])[1]
        except Exception as error:
            error.add_note(f"byte {position} ^ {bits}")
            raise
    assert noticed > 100


def test_a_changed_byte_of_a_principal_is_refused(original, store):
    path = store / "catalog.sqlite"
    with flipped(path, path.read_bytes().index(b"principal-marker")):
        assert refusals(store, path, original[1]) == (len(QUESTIONS) - 1, True)


def test_a_catalog_that_was_cut_short_is_refused(original, store):
    path = store / "catalog.sqlite"
    data = path.read_bytes()
    for length in (0, 50, 100, *range(PAGE // 2, len(data), PAGE // 2)):
        path.write_bytes(data[:length])
        assert refusals(store, path, original[1])[1], length


def sql(store, statement, *parameters):
    with closing(sqlite3.connect(store / "catalog.sqlite", isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def test_every_lost_record_is_noticed(original, store):
    path = store / "catalog.sqlite"
    data = path.read_bytes()
    for (key,) in [("collections",), *sql(store, f"SELECT key FROM {table_of(PART)}")]:
        sql(store, f"DELETE FROM {table_of(key)} WHERE key = ?", key)
        assert refusals(store, path, original[1])[1], key
        path.write_bytes(data)


def test_an_access_page_from_before_a_revocation_is_refused(store):
    before = sql(store, f"SELECT checksum, body, key FROM {table_of(PART)} WHERE key GLOB ?", f"{PART}/*/0")
    with open_rag(store) as rag:
        rag.update("kb", ["1"], principals=["other"])
    for record in before:
        sql(store, f"UPDATE {table_of(PART)} SET checksum = ?, body = ? WHERE key = ?", *record)
    with open_rag(store) as rag, pytest.raises(rw.CorruptStoreError, match=r"catalog\.sqlite"):
        found(rag)


@pytest.mark.parametrize("lost", ["segment", "part", "segments", "catalog"])
def test_a_missing_file_is_named(original, store, lost):
    segment = largest_segment(store)
    path = {"segment": segment, "part": segment.parent, "segments": segment.parents[1]}.get(lost)
    path = path or store / "catalog.sqlite"
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert refusals(store, path, original[1])[0] >= len(QUESTIONS) - 1


def test_another_tenants_segment_of_the_same_size_is_refused(folder):
    with open_rag(folder) as rag:
        for tenant in ("acme", "emca"):
            with rw.context(tenant=tenant):
                rag.index("kb", [document("a", f"common {tenant}")])
    (ours,) = segment_files(folder / "segments" / PART)
    (theirs,) = set(segment_files(folder)) - {ours}
    assert ours.stat().st_size == theirs.stat().st_size
    shutil.copy(theirs, ours)
    with open_rag(folder) as rag, pytest.raises(rw.CorruptStoreError, match=ours.name):
        found(rag)


def test_verify_names_every_damaged_thing_and_erase_clears_them(store):
    with open_rag(store) as rag, rw.context(tenant="globex"):
        rag.index("kb", [document("a")])
    large, small = sorted(segment_files(store / "segments" / PART), key=lambda path: -path.stat().st_size)
    keys = [f"{PART}/{large.stem}/0", f"{PART}/{large.stem}/1", f"{PART}/tombstones"]
    for key in keys:
        sql(store, f"UPDATE {table_of(PART)} SET checksum = 1 WHERE key = ?", key)
    os.truncate(large, 1000)
    small.unlink()
    with open_rag(store) as rag:
        damage = rag.verify().damage
        assert len(damage) == 5
        assert all(any(name in message for message in damage) for name in [large.name, small.name, *keys])
        with rw.context(tenant="globex"):
            assert found(rag) == {"a"}
        rag.erase("kb")
        rag.index("kb", [document("b")])
        assert (found(rag), rag.verify().damage) == ({"b"}, [])


def test_a_newer_format_is_refused_and_left_alone(store):
    sql(store, "DROP TABLE entries")
    sql(store, "PRAGMA user_version = 3")
    before = (store / "catalog.sqlite").read_bytes()
    with pytest.raises(rw.StoreError, match=r"format 3, newer .* upgrade") as caught:
        open_rag(store)
    assert (caught.type, caught.value.retryable) == (rw.StoreError, False)
    assert (store / "catalog.sqlite").read_bytes() == before
