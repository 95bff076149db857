"""Writers that die, and writers that meet, at every step. The memory store says what is right."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from itertools import count

import pytest
from qdrant_client import QdrantClient

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.stores.qdrant import QdrantStore
from tests.qdrant.edge import Refusal
from tests.qdrant.front import WRITES, Everyone
from tests.qdrant.support import Site, at_step, direct_client, dying_at, version

CHANGES = {
    "nothing": lambda site: None,
    "alpha": lambda site: site.index([version("alpha", "old", "other", sequence=1, access_sequence=1)]),
    "beta": lambda site: site.index([version("beta", "new", "other", chunks=2, access_sequence=2)]),
    "gamma": lambda site: site.index([version("gamma", "old", chunks=4, access_sequence=3)]),
    "numbered": lambda site: site.index([version("delta", "old", sequence=5, access_sequence=5)]),
    "later": lambda site: site.index([version("omega", "new", sequence=6, access_sequence=2)]),
    "blank": lambda site: site.index([version("blank", "new", chunks=0)]),
    "revoke": lambda site: site.update(["doc"], principals=["new"], access_sequence=9),
    "regrant": lambda site: site.update(["doc"], principals=["other"], access_sequence=10),
    "delete": lambda site: site.delete(["doc"]),
    "bury": lambda site: site.delete(["doc"], sequence=7),
    "erase": lambda site: site.erase(),
}


def after(site, *changes):
    for change in changes:
        CHANGES[change](site)
    return site


@cache
def expected(*changes):
    site = Site(MemoryStore())
    site.index([])
    return after(site, *changes).state()


@pytest.fixture(scope="module")
def direct_store(front):
    """Its requests skip HTTP. Its timeout tells its clients from those of the other stores."""

    def open_client(**settings):
        return client if settings["timeout"] == 61 else QdrantClient(**settings)

    with closing(direct_client(front)) as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "close", lambda: None)  # all tenants share it
        patch.setattr("ragward.stores.qdrant.connection.QdrantClient", open_client)
        store = QdrantStore(front.url, credentials=Everyone(), retries=0, prefix="direct", timeout=61)
        Site(store).index([])
        yield store


@pytest.fixture
def new_site(front, direct_store):
    return lambda *changes: after(Site(direct_store, front), *changes)


@pytest.mark.parametrize(
    ("first", "change"),
    [("nothing", "beta"), ("alpha", "beta"), ("alpha", "blank"), ("alpha", "revoke"), ("alpha", "bury")],
)
def test_a_writer_that_dies_leaves_one_whole_version_and_a_retry_finishes(front, new_site, first, change):
    old, new = expected(first), expected(first, change)
    # Until `update` is retried, the access that it removed is gone and what it added may not work yet.
    between = [({role: [] for role in new[0]}, new[1])] if change == "revoke" else []
    seen = []
    for step in count():
        site = new_site(first)
        try:
            with dying_at(front, step):
                after(site, change)
            break
        except rw.StoreError:
            seen.append(site.state())
        assert seen[-1] in [old, new, *between]
        assert after(site, change).state() == new
        assert site.is_tidy()
    assert old in seen
    assert new in seen


@pytest.mark.parametrize(
    ("first", "change", "rival"),
    [
        ("nothing", "beta", "gamma"),
        ("alpha", "beta", "gamma"),
        ("alpha", "beta", "beta"),
        ("alpha", "numbered", "later"),
        ("alpha", "numbered", "revoke"),
        ("alpha", "revoke", "numbered"),
        ("alpha", "revoke", "regrant"),
        ("alpha", "numbered", "bury"),
        ("alpha", "beta", "delete"),
        ("alpha", "delete", "beta"),
        ("nothing", "beta", "erase"),
    ],
)
def test_writers_that_meet_end_as_if_one_came_after_the_other(front, new_site, first, change, rival):
    serial = [expected(first, change, rival), expected(first, rival, change)]
    for step in count():
        site = new_site(first)
        with at_step(front, step, lambda site=site: after(site, rival)) as met:
            after(site, change)
        if not met:
            break
        assert site.state() in serial, step
        assert site.is_tidy(), step
    assert step >= 5  # read, swap, read back, sweep, mark


def test_a_search_finds_one_whole_version_wherever_a_write_falls(front, new_site):
    either = [expected("alpha")[0]["other"], expected("beta")[0]["other"]]
    for step in count():
        site = new_site("alpha")
        with at_step(front, step, lambda site=site: after(site, "beta")) as met:
            texts = site.texts("other")
        if not met:
            break
        assert texts in either, step
    assert step >= 3


def test_a_search_that_is_overtaken_again_and_again_still_finds_the_document(front, new_site):
    site, words = new_site("alpha"), ["third", "second", "first"]

    def write_before_the_heads_are_read(step):
        if step.name == "scroll" and words:
            with front.hooked():
                site.index([version(words.pop(), "other")])

    with front.hooked(write_before_the_heads_are_read):
        assert site.texts("other") == version("third").content.split("\n\n")


def test_a_match_that_is_replaced_before_it_has_a_cosine_is_looked_for_again(front, new_site):
    site = new_site()
    site.index(
        [rw.Document(f"d{n}", "alpha" if n else "alpha alpha", principals=["other"]) for n in range(20)]
    )
    site.index([version("alpha", "other", chunks=1)])
    query = {"query": "alpha " * 9 + "budget", "top_k": 1, "mode": "lexical", "min_similarity": -1}
    assert site.hits("other", **query)[0].document_id == "doc"
    with at_step(front, 2, lambda: site.index([version("alpha", "other", chunks=1, version="2")])):
        assert [hit.version for hit in site.hits("other", **query)] == ["2"]


def test_a_search_that_filtered_a_staged_version_out_notices_its_commit(front, new_site):
    """The writer waits before its commit, and goes on at each step of the search in turn."""
    either = [expected("alpha")[0]["other"], expected("beta")[0]["other"]]
    for step in count():
        site, held = new_site("alpha"), []

        def hold_the_commit(step, held=held):
            if step.name == "upsert" and step.body["points"][0]["payload"]["kind"] == "head":
                held.append(step.body)
                raise Refusal(503)

        def commit(site=site, held=held):
            site.on_the_server().upsert(**held[0])
            return after(site, "beta")

        with front.hooked(hold_the_commit), pytest.raises(rw.StoreError):
            after(site, "beta")
        with at_step(front, step, commit) as met:
            texts = site.texts("other")
        if not met:
            break
        assert texts in either, step
    assert step >= 6


@pytest.mark.parametrize("read", ["get", "export"])
def test_content_is_read_whole_wherever_a_write_falls(front, new_site, tmp_path, read):
    def content(site):
        if read == "export":
            site.export_parquet(tmp_path / "file", overwrite=True)
            tenant, site = site.tenant, Site(MemoryStore())
            site.import_parquet(tmp_path / "file", from_tenant=tenant)
        return site.get("doc", principals=["other"]).content

    seen = set()
    for step in count():
        site = new_site("alpha")
        with at_step(front, step, lambda site=site: after(site, "beta")) as met:
            seen.add(content(site))
        if not met:
            break
    assert seen == {version("alpha").content, version("beta", chunks=2).content}


@pytest.mark.parametrize("failing", [["delete"], ["delete", "set_payload"]])
def test_chunks_that_outlive_a_failed_clean_up_open_nothing(front, site, new_site, failing):
    after(site, "alpha")
    with front.failing(when=lambda step: step.name in failing), pytest.raises(rw.StoreError):
        after(site, "beta")
    old = [point for point in site.points() if point["kind"] == "chunk" and "alpha" in point["text"]]
    assert [bool(point["readers"]) for point in old] == ["set_payload" in failing] * 3
    for mode in ("vector", "lexical", "hybrid"):
        assert site.hits("old", mode=mode) == []
        assert site.texts("other", mode) == site.texts("new", mode) == expected("beta")[0]["new"]
    assert site.get("doc", principals=["old"]) is None
    assert site.hits("other") == [
        rw.Hit(**{**vars(hit), "id": mine.id})
        for hit, mine in zip(new_site("beta").hits("other"), site.hits("other"), strict=True)
    ]
    assert CHANGES["beta"](site).unchanged == 1
    assert not any("alpha" in point.get("text", "") for point in site.points())


def test_a_half_written_version_is_not_unchanged_and_costs_no_hits(front, site):
    site.index([version("alpha", "old", chunks=6)])
    big, upserts = version("budget", "old", chunks=300), count()

    def from_the_second_upsert(step):
        return step.name == "delete" or (step.name == "upsert" and next(upserts) > 0)

    with front.failing(when=from_the_second_upsert), pytest.raises(rw.StoreError):
        site.index([big])
    assert len(site.points()) > 200
    assert ["alpha" in hit.text for hit in site.hits("old", top_k=5, mode="lexical")] == [True] * 5
    report = site.index([big])
    assert (report.indexed, report.unchanged) == (1, 0)
    assert site.is_tidy()


def test_a_b_a_survives_all_of_its_requests_arriving_again(front, new_site):
    """A request that timed out may still reach the server, at any later time."""
    site, sent = new_site(), []
    with front.hooked(lambda step: sent.append(step) if step.name in WRITES else None):
        after(site, "alpha", "beta", "alpha", "revoke", "regrant")
    want = expected("alpha", "beta", "alpha", "revoke", "regrant")
    collection = site.on_the_server()
    for step in [*sent, *reversed(sent)]:
        getattr(collection, step.name)(**step.body)
        assert site.state() == want
    assert not site.is_tidy()
    site.compact()
    assert site.is_tidy()
    assert site.state() == want


def test_a_late_clean_up_spares_a_document_that_was_deleted_and_made_again(front, new_site):
    site, sweeps = new_site("alpha"), []
    with front.hooked(lambda step: sweeps.append(step.body) if step.name == "delete" else None):
        after(site, "beta", "delete")
    after(site, "gamma")
    for sweep in sweeps:
        site.on_the_server().delete(**sweep)
    assert site.state() == expected("gamma")


def test_requests_that_arrive_after_an_erasure_spare_the_document_that_was_made_again(front, new_site):
    site, sent = new_site("alpha"), []
    with front.hooked(lambda step: sent.append(step) if step.name in WRITES else None):
        after(site, "beta", "revoke", "delete")
    after(site, "erase", "gamma")
    for step in sent:
        getattr(site.on_the_server(), step.name)(**step.body)
        assert site.state() == expected("gamma")


def test_a_writer_that_is_overtaken_by_an_erasure_and_a_new_write_spares_it(front, new_site):
    for step in count():
        site = new_site("alpha", "beta")
        with at_step(front, step, lambda site=site: after(site, "erase", "gamma")) as met:
            after(site, "revoke")
        if not met:
            break
        assert site.state() in [expected("gamma"), expected("gamma", "revoke")], step
    assert step >= 5


def test_a_writer_whose_clock_is_behind_still_wins(new_site, monkeypatch):
    site = new_site("alpha")
    monkeypatch.setattr(time, "time", lambda: 1.0)
    monkeypatch.setattr(time, "time_ns", lambda: 1)
    assert after(site, "beta").state() == expected("alpha", "beta")


def test_losing_to_a_change_of_access_uploads_nothing_again(front, new_site):
    site, uploads = new_site("alpha"), []

    def revoke_after_the_upload(step):
        if step.name == "upsert" and step.body["points"][-1]["payload"]["kind"] == "chunk":
            uploads.append(step)
            after(site, "revoke")

    with front.hooked(after=revoke_after_the_upload):
        after(site, "numbered")
    assert len(uploads) == 1
    assert site.state() == expected("alpha", "revoke", "numbered")


@pytest.mark.parametrize("remove", ["delete", "compact"])
def test_the_text_of_a_document_that_was_never_committed_can_be_removed(front, site, remove):
    def all_but_staging(step):
        return step.name == "upsert" and "state" in step.body["points"][0]["payload"]

    with front.failing(when=all_but_staging), pytest.raises(rw.StoreError):
        after(site, "beta")
    assert any("text" in point for point in site.points())
    assert site.state() == expected()
    site.delete(["doc"]) if remove == "delete" else site.compact()
    assert not any("text" in point for point in site.points())


def test_a_deleted_document_leaves_no_word_of_itself(site):
    site.index([version("marker", "marker", id="marker", title="marker", metadata={"marker": "marker"})])
    assert "marker" in str(site.points())
    site.delete(["marker"], sequence=3)
    assert sorted(point["kind"] for point in site.points()) == ["gone", "permit"]
    assert "marker" not in str(site.points())
    site.erase()
    assert site.points() == []


@pytest.mark.parametrize("status", ["wait_timeout", "acknowledged"])
def test_nothing_is_committed_before_the_upload_is_completed(front, site, status):
    after(site, "alpha")
    with (
        front.hooked(lambda step: status if step.name == "upsert" and len(step.body["points"]) > 1 else None),
        pytest.raises(rw.StoreError, match=status) as raised,
    ):
        after(site, "beta")
    assert raised.value.retryable
    assert site.state() == expected("alpha")


def test_a_write_whose_every_first_reply_is_lost_counts_once(front):
    replies = count()

    def lose_every_other(step):
        if step.name == "upsert" and next(replies) % 2 == 0:
            raise Refusal(503)

    with closing(QdrantStore(front.url, credentials=Everyone())) as store:
        site = after(Site(store, front), "alpha")
        with front.hooked(after=lose_every_other):
            assert CHANGES["beta"](site).indexed == 1
            assert site.state() == expected("alpha", "beta")
            assert CHANGES["delete"](site) == 1


def test_lost_points_are_an_error_and_not_a_shorter_document(front, new_site):
    site = new_site("alpha")
    pieces = [
        {"key": "scope", "match": {"value": site.tenant}},
        {"key": "kind", "match": {"value": "piece"}},
    ]
    site.on_the_server().delete({"must": pieces})
    with pytest.raises(rw.CorruptStoreError, match="'doc'"):
        site.get("doc", principals=["old"])


def test_threads_that_race_never_show_a_mixed_or_missing_document(site):
    after(site, "alpha")

    def write(word):
        for number in range(4):
            site.index([version(f"{word}{number}", "other")])

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, word) for word in "xyz"]
        while not all(writer.done() for writer in writers):
            words = [text.split()[3] for text in site.texts("other")]
            assert words == [words[0]] * 3
    assert [writer.result() for writer in writers] == [None] * 3
    assert site.texts("other")[0].split()[3] in ("x3", "y3", "z3")
    assert site.is_tidy()
