"""A segment's directory of sections can grow, and a segment is the same however its documents arrive."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import ragward as rw
from ragward.model.context import CancellationToken, Context
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.segment.checked_file import Seal
from ragward.stores.embedded.segment.component import Component, ComponentWriter
from ragward.stores.embedded.segment.file import Section
from ragward.stores.embedded.segment.partitions import PARTITION_SECTIONS
from ragward.stores.embedded.segment.postings import POSTINGS, Postings
from ragward.stores.embedded.segment.segment import COMPONENTS, Segment, write_segment
from ragward.stores.embedded.segment.vectors import VECTORS
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import Request, Scope
from ragward.stores.records import Batch
from ragward.testing import FakeEmbedder
from ragward.text.analyzer import Analyzer
from tests.store.format_1 import FOLDER
from tests.store.support import OPTIONS, document, segment_files


def id_lengths(version=1, optional=False):
    """A toy component: the length of each document's id."""
    section = Section("id_lengths", "<u2", version, optional)

    class Writer(ComponentWriter):
        def add(self, batch, before):
            self.spools[section].append(np.array([len(entry.record.id) for entry in batch.entries]))

    class IdLengths(Component):
        sections, writer = (section,), Writer

        def read(self):
            return self.file.array(section).tolist()

        def check(self):
            self.file.require_length(section, self.shape.documents)

    return IdLengths


def batch_of(documents):
    store = MemoryStore()
    rw.Rag(store, FakeEmbedder(16), OPTIONS).index("kb", documents)
    (batch,) = store.dump(Request(Scope(Context(tenant="acme"), store.collection("kb"), CancellationToken())))
    return batch


def write(folder, batches, *extra):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{'0' * 32}.seg"
    return path, write_segment(Disk(), path, batches, Analyzer(), components=(*COMPONENTS, *extra)).seal


def test_a_new_component_is_written_read_and_checked(folder):
    toy = id_lengths()
    path, seal = write(folder, [batch_of([document("a"), document("bbb")]), batch_of([document("cc")])], toy)
    segment = Segment(path, seal, (*COMPONENTS, toy))
    assert segment.reader(toy).read() == [1, 3, 2]
    assert segment.text.content(2) == "common text of cc"
    segment.check_all()


def test_an_optional_section_reads_as_empty_in_a_segment_from_before_it(folder):
    toy = id_lengths(optional=True)
    older = Segment(*write(folder / "older", [batch_of([document("bbb")])]), (*COMPONENTS, toy))
    assert (older.reader(toy).read(), older.text.content(0)) == ([], "common text of bbb")
    access = batch_of([document("bbb")]).entries[0].access
    rewritten = write(folder / "merged", older.batches(lambda start, stop: [access]), toy)
    assert Segment(*rewritten, (*COMPONENTS, toy)).reader(toy).read() == [3]


def test_checking_a_segment_checks_a_new_component(folder):
    class Forgetful(ComponentWriter):
        def add(self, batch, before):
            pass

    toy = id_lengths()
    toy.writer = Forgetful
    segment = Segment(*write(folder, [batch_of([document("a")])], toy), (*COMPONENTS, toy))
    with pytest.raises(rw.CorruptStoreError, match="id_lengths"):
        segment.check_all()


@pytest.mark.parametrize(
    ("written", "known", "message"),
    [
        ([1], [], "section 'id_lengths', which this release does not know; upgrade Ragward"),
        ([2], [1], "version 2 of its section 'id_lengths', newer than version 1.*upgrade Ragward"),
        ([1], [2], "version 1 of its section 'id_lengths', older than version 2.*export it"),
        ([], [1], "older than the section 'id_lengths', which it lacks; export it"),
    ],
)
def test_a_section_of_another_release_is_not_damage(folder, written, known, message):
    path, seal = write(folder, [batch_of([document("a")])], *map(id_lengths, written))
    with pytest.raises(rw.StoreError, match=message) as caught:
        Segment(path, seal, (*COMPONENTS, *map(id_lengths, known)))
    assert (caught.type, caught.value.retryable) == (rw.StoreError, False)


def test_a_segment_of_an_older_format_is_not_damage():
    path = segment_files(FOLDER)[0]
    with pytest.raises(rw.StoreError, match="version 1 of its layout, older than version 2") as caught:
        Segment(path, Seal.of(path))
    assert caught.type is rw.StoreError


def test_section_names_are_distinct_and_fit_the_directory():
    names = [section.name for component in COMPONENTS for section in component.sections]
    assert len({name.encode()[:32].decode() for name in names} & set(names)) == len(names)


@pytest.mark.parametrize("language", ["english", "german"])
def test_a_merge_gives_the_postings_and_vectors_that_its_documents_give(tmp_path, language):
    chance = random.Random(0)
    words, odds = [f"w{n}ing" for n in range(5000)], [1 / (n + 1) for n in range(5000)]

    def live_batches(name, count, share):
        texts = [
            " ".join(chance.choices(words, odds, k=chance.randrange(60))) + " x" * 300 * (n == 7)
            for n in range(count)
        ]
        batch = batch_of(
            [document(f"{name}{n}", text, title=f"only{name}{n}") for n, text in enumerate(texts)]
        )
        accesses = [entry.access if chance.random() < share else None for entry in batch.entries]
        segment = Segment(*write(tmp_path / name, [batch]))
        return list(segment.batches(lambda start, stop: accesses[start : min(stop, start + 100)]))

    a, few, b = live_batches("a", 300, 0.7), live_batches("few", 5, 1), live_batches("b", 250, 1)
    batches = [*a[:-1], Batch.concatenate([a[-1], b[1]]), b[0], *few, *b[2:]]
    analyzer, analysed = Analyzer(language), []
    analyzer.postings = lambda *rows: analysed.append(len(rows[1])) or Analyzer(language).postings(*rows)

    def merged(name, batches):
        path = tmp_path / f"{name * 32}.seg"
        return Segment(path, write_segment(Disk(), path, batches, analyzer).seal).file

    copied = merged("1", batches)
    assert sum(analysed) == sum(len(each.chunks) for each in (few if language == "english" else batches))
    expected = merged("2", [replace(batch, copied=()) for batch in batches])
    for section in (*Postings.sections, VECTORS):
        assert copied.array(section).tolist() == expected.array(section).tolist(), section.name


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("fields", [{"title": "a\0b"}, {"sequence": "1x"}, {"pages": ("1", "")}])
def test_a_malformed_record_is_damage_to_a_merge(folder, count, fields):
    batch = batch_of([document(f"{n}") for n in range(count)])
    first, *others = batch.entries
    forged = replace(batch, entries=[first._replace(record=first.record._replace(**fields)), *others])
    segment = Segment(*write(folder, [forged]))
    with pytest.raises(rw.CorruptStoreError, match="a record is malformed"):
        list(segment.batches(lambda start, stop: [first.access] * (stop - start)))


def test_a_merge_analyses_the_text_again_if_the_postings_are_damaged(folder):
    batch = batch_of([document(f"{n}") for n in range(130)])
    path, seal = write(folder / "source", [batch])
    source = Segment(path, seal)
    expected = source.file.array(POSTINGS).tolist()
    with path.open("r+b") as file:  # after its checksums have passed
        file.seek(source.file.spans[POSTINGS][0])
        file.write(b"\xff" * 4)
    batches = source.batches(lambda start, stop: [batch.entries[0].access] * (stop - start))
    assert Segment(*write(folder / "merged", batches)).file.array(POSTINGS).tolist() == expected


def test_many_batches_give_the_sections_that_one_batch_gives(tmp_path):
    chance = random.Random(0)
    words, odds = [f"w{n}" for n in range(60_000)], [1 / (n + 1) for n in range(60_000)]
    tokens = iter(chance.choices(words, odds, k=600_000))
    texts = [" ".join(next(tokens) for _ in range(chance.randrange(200))) or " " for _ in range(4000)]
    texts[1] = " "
    texts[2::9] = [f"# Part {n}\n\n{text}" for n, text in enumerate(texts[2::9])]
    batch = batch_of([document(f"{n}", text, title="é" * (n % 2)) for n, text in enumerate(texts)])
    cuts = [0, 1, 2, *sorted(chance.sample(range(3, 4000), 20)), 4000]
    pieces = [batch.select(range(*bounds)) for bounds in pairwise(cuts)]
    one, many = (Segment(*write(tmp_path / f"{len(each)}", each)) for each in ([batch], pieces))

    many.check_all()
    assert [path.suffix for path in many.file.path.parent.iterdir()] == [".seg"]
    assert (many.keys.text_keys(0, len(batch.chunks)) == batch.text_keys).all()
    for section in one.file.spans:
        expected, actual = one.file.array(section), many.file.array(section)
        assert len(expected) == len(actual) > 0 or section in PARTITION_SECTIONS, section
        if section.name in ("centroids", "factors"):  # the centroid is summed in another order
            np.testing.assert_allclose(actual, expected, atol=1e-2 if section.name == "factors" else 1e-5)
        elif section.name in ("codes", "fine_codes"):
            assert (actual == expected).mean() > 0.999
        elif section.name != "text_keys":  # equal keys may come in any order
            assert (actual == expected).all(), section
