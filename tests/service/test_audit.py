"""Each search, read and write gives the hook its event, and nothing gets past a hook that fails."""

import asyncio
import inspect
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import ragward as rw
from ragward.service.audit import trail
from ragward.service.audit.commits import AuditedStore
from ragward.stores import protocol
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from ragward.tools import search_tool
from tests.embedders.needs import need
from tests.service.support import ALL, doc

DOCUMENTS = [
    doc("travel", "A travel claim needs a receipt.", version="1", metadata={"k": 1}),
    doc("pay", "Pay rises in May.", ["role:hr"], version="2"),
]


class Hook(list):
    is_down = False

    def __call__(self, event):
        if self.is_down:
            raise OSError("the disk is full")
        self.append(event)

    def take(self):
        """The events since the last call, each as its operation and then `action id@version` or its error."""
        taken = [
            " ".join([each.operation, *sorted(f"{d.action} {d.id}@{d.version}" for d in each.documents)])
            + (f" {each.error}" if each.error else "")
            for each in self
        ]
        self.clear()
        return taken


@pytest.fixture
def hook():
    return Hook()


@pytest.fixture(params=["folder", "memory"])
def rag(request, tmp_path, hook):
    target = tmp_path / "store" if request.param == "folder" else ":memory:"
    with rw.connect(target, embedder=FakeEmbedder(), audit=hook) as rag, rw.context("acme"):
        rag.index("kb", DOCUMENTS)
        assert hook.take() == ["index written pay@2 written travel@1"]
        yield rag


def test_an_event_says_who_was_shown_what_and_holds_no_text(rag, hook):
    before = datetime.now(UTC)
    with rw.acting("user:ada"), rw.acting(request_id="r1"):
        rag.search("kb", "secret words", principals=[rw.TENANT, "link:key"], where={"k": 1})
    rag.tenant("globex").get("kb", "travel", principals=ALL)
    first, second = hook
    assert before <= first.time <= second.time <= datetime.now(UTC)
    assert json.loads(first.to_json()) | {"time": None} == {
        "time": None,
        "operation": "search",
        "tenant": "acme",
        "subject": "user:ada",
        "request_id": "r1",
        "collections": ["kb"],
        "query": None,
        "error": None,
        "documents": [{"collection": "kb", "id": "travel", "version": "1", "action": "shown"}],
    }
    assert (second.tenant, second.subject, second.request_id, second.documents) == ("globex", None, None, ())


def test_each_call_gives_its_events(rag, hook, tmp_path):
    path, both = tmp_path / "kb.parquet", "written pay@2 written travel@1"
    for call, expected in [
        (
            lambda: rag.search_many("kb", ["claim", "pay"], principals=ALL, mode="lexical"),
            ["shown travel@1", ""],
        ),
        (lambda: rag.get("kb", "travel", principals=ALL), ["shown travel@1"]),
        (lambda: rag.get("kb", "pay", principals=ALL), [""]),
        (lambda: rag.excerpt("kb", "travel", principals=ALL, end=3), ["shown travel@1"]),
        (lambda: rag.explain("kb", "pay", "pay", principals=ALL), ["shown pay@2"]),
        (lambda: rag.facets("kb", ["k"], principals=ALL), [""]),
        (lambda: rag.documents("kb"), ["shown pay@2 shown travel@1"]),
        (lambda: rag.export_parquet("kb", path), ["shown pay@2 shown travel@1"]),
        (lambda: rag.import_parquet("copy", path), [both]),
        (lambda: rag.reindex("kb", "new"), [both]),
        (lambda: rag.index("kb", DOCUMENTS), [""]),
        (lambda: rag.index("kb", [doc("pay", "Pay rises in May.", ["x"], version="2")]), ["access pay@2"]),
        (
            lambda: rag.index(
                "kb", pa.Table.from_pylist([{"id": "a", "content": "b", "principals": ALL, "version": "9"}])
            ),
            ["written a@9"],
        ),
        (lambda: rag.update("kb", ["pay", "unknown"], principals=["y"]), ["access pay@2"]),
        (lambda: rag.patch("kb", ids=["pay", "travel"], add_principals=["y"]), ["access travel@1"]),
        (lambda: rag.patch("kb", holding="y", add_principals=["z"], dry_run=True), [""]),
        (lambda: rag.rename_principal("kb", "y", "z"), ["access pay@2 access travel@1"]),
        (lambda: rag.delete_where("kb", {"k": 1}), ["deleted travel@1"]),
        (lambda: rag.delete("kb", ["pay", "unknown"], sequence=4), ["deleted pay@2"]),
        (
            lambda: rag.index("kb", [doc("pay", sequence=3), doc("b", sequence=9, version="5")]),
            ["written b@5"],
        ),
        (lambda: rag.delete("kb", ["a", "b"], sequence=8), ["deleted a@9"]),
        (lambda: rag.compact("kb"), [""]),
        (lambda: rag.erase("kb"), [""]),
        (lambda: rag.drop("copy"), [""]),
        (lambda: rag.usage(), [""]),
        (lambda: rag.tenants(), [""]),
    ]:
        call()
        (operation,) = {name for name in call.__code__.co_names if hasattr(rw.Rag, name)}
        assert hook.take() == [f"{operation} {each}".strip() for each in expected]
    rag.erase_tenant()
    assert [(each.operation, each.tenant, each.collections) for each in hook] == [
        ("erase_tenant", "acme", ("new",))
    ]


def test_a_switch_records_what_it_carries_over_for_each_tenant(hook, tmp_path):
    with rw.connect(tmp_path / "store", embedder=FakeEmbedder(), audit=hook) as rag:
        for tenant in map(rag.tenant, ["acme", "globex"]):
            tenant.index("kb", DOCUMENTS)
            tenant.reindex("kb", "new")
        rag.tenant("acme").update("kb", ["pay"], principals=[rw.NOBODY])
        rag.tenant("globex").delete("kb", ["travel"])
        rag.tenant("globex").index("kb", [doc("pay", "Pay rises in June.")])
        hook.clear()
        with rw.context("default"), rw.acting("operator"):  # as on the command line
            rag.alias("kb", "new")
            rag.backup(tmp_path / "backup")
    assert {each.subject for each in hook} == {"operator"}
    changes = {(event.tenant, each.action, each.id) for event in hook for each in event.documents}
    assert changes >= {("acme", "access", "pay"), ("globex", "written", "pay")}
    assert {each for each in changes if "deleted" in each} == {("globex", "deleted", "travel")}
    assert [(each.operation, each.tenant) for each in hook[-2:]] == [("alias", None), ("backup", None)]


def test_every_method_is_recorded_but_those_that_touch_no_data(rag, hook):
    silent = set()
    for name, _ in inspect.getmembers(rw.Rag, inspect.isfunction):
        if not name.startswith("_"):
            with pytest.raises(TypeError):
                getattr(rag, name)(unknown=1)
            if hook.take() != [f"{name} TypeError"]:
                silent.add(name)
    assert silent - {"aliases"} == {"close", "collections", "language", "tenant", "warm_up"}


def test_a_failed_call_is_recorded_with_what_it_did(rag, hook):
    with pytest.raises(rw.InvalidInputError):
        rag.index("kb", [doc("good", version="1"), doc("bad", principals=[])])
    with pytest.raises(rw.CollectionNotFoundError):
        rag.search("other", "claim", principals=ALL)
    assert hook[-1].collections == ("other",)
    assert hook.take() == [
        "index written good@1",
        "index InvalidInputError",
        "search CollectionNotFoundError",
    ]


def test_queries_are_recorded_if_asked_for(hook):
    acme = rw.connect(":memory:", embedder=FakeEmbedder(), audit=hook, audit_queries=True).tenant("acme")
    acme.index("kb", DOCUMENTS)
    acme.search("kb", "one", principals=ALL)
    acme.explain("kb", query="two", id="pay", principals=ALL)
    assert len(acme.search_many("kb", iter(["three", "four"]), principals=ALL)) == 2
    assert len(acme.search_many("kb", queries=iter(["five"]), principals=ALL)) == 1
    acme.search_many("kb", pa.array(["six"]), principals=ALL)
    acme.search_many("kb", vectors=[[1] * 64], principals=ALL)
    assert [each.query for each in hook] == [None, "one", "two", "three", "four", "five", "six", None]


def test_a_guests_read_is_its_own_and_names_each_collection(hook):
    rag = rw.connect(":memory:", embedder=FakeEmbedder(), audit=hook, shared={"help": "vendor"})
    rag.tenant("vendor").index("help", [doc("a", "one", [rw.PUBLIC])])
    rag.tenant("acme").index("kb", [doc("a", "two", [rw.PUBLIC])])
    rag.tenant("acme").search(["help", "kb"], "one", principals=[rw.PUBLIC])
    assert (hook[-1].tenant, [each.collection for each in hook[-1].documents]) == ("acme", ["help", "kb"])


def test_a_large_load_lists_every_document_once_under_its_subject(rag, hook, monkeypatch):
    monkeypatch.setattr(trail, "MAX_DOCUMENTS", 7)
    monkeypatch.setattr("ragward.service.indexing.MIN_DOCUMENTS_TO_OVERLAP", 1)  # commits on another thread
    monkeypatch.setattr("ragward.service.gathering.MAX_GROUP_DOCUMENTS", 10)
    with rw.acting("loader"):
        rag.index("kb", (doc(f"d{at:02}", f"text {at}") for at in range(45)))
    assert [each.id for event in hook for each in event.documents] == [f"d{at:02}" for at in range(45)]
    assert {(each.operation, each.subject) for each in hook} == {("index", "loader")}
    assert max(len(each.documents) for each in hook) == 7


def test_the_subject_reaches_every_way_of_calling(rag, hook):
    need("langchain_core")
    need("mcp")
    from mcp import Client

    from ragward.integrations.langchain import RagwardRetriever
    from ragward.integrations.mcp import Caller, mcp_server

    async def as_user(subject, call):
        with rw.acting(subject):
            await call()

    async def over_mcp():
        async with Client(mcp_server(rag, "kb", Caller(tenant="acme", principals=ALL))) as client:
            await client.call_tool("search", {"query": "claim"})

    retriever, tool = (
        RagwardRetriever(rag=rag, collection="kb", principals=ALL),
        search_tool(rag, "kb", principals=ALL),
    )
    calls = {
        "async": lambda: rw.AsyncRag(rag).tenant("acme").search("kb", "claim", principals=ALL),
        "langchain": lambda: retriever.ainvoke("claim"),
        "mcp": over_mcp,
        "tool": lambda: tool.ainvoke({"query": "claim"}),
    }

    async def all_at_once():
        await asyncio.gather(*(as_user(subject, call) for subject, call in calls.items()))

    asyncio.run(all_at_once())
    assert sorted(each.subject for each in hook) == list(calls)
    assert set(hook.take()) == {"search shown travel@1"}


def test_nothing_is_shown_while_the_hook_fails(rag, hook, tmp_path):
    hook.is_down = True
    for call in [
        lambda: rag.search("kb", "claim", principals=ALL),
        lambda: rag.search_many("kb", ["claim"], principals=ALL),
        lambda: rag.get("kb", "travel", principals=ALL),
        lambda: rag.excerpt("kb", "travel", principals=ALL, start=999),  # the error would tell its length
        lambda: rag.documents("kb"),
        lambda: rag.export_parquet("kb", tmp_path / "kb.parquet"),
    ]:
        with pytest.raises(rw.AuditError, match="the disk is full") as raised:
            call()
        assert raised.value.retryable
    assert not list(tmp_path.glob("*parquet"))
    hook.is_down = False
    assert rag.get("kb", "travel", principals=ALL)
    assert hook.take() == ["get shown travel@1"]


def test_a_write_that_the_hook_missed_stops_its_tenant_until_it_is_recorded(rag, hook):
    hook.is_down = True
    with rw.acting("admin"), pytest.raises(rw.AuditError) as raised:
        rag.patch("kb", ids=["travel"], remove_principals=ALL)
    assert raised.value.report.closed == 1
    with pytest.raises(rw.AuditError):
        rag.delete("kb", ["pay"])
    hook.is_down = False
    assert rag.tenant("globex").documents("kb") == []
    assert hook.take() == ["documents"]
    assert [each.principals for each in rag.documents("kb")] == [["role:hr"], [rw.NOBODY]]
    assert hook[0].subject == "admin"
    assert hook.take() == ["patch access travel@1", "documents shown pay@2 shown travel@1"]


def test_a_load_stops_at_the_first_commit_that_is_not_recorded(rag, hook, monkeypatch):
    monkeypatch.setattr("ragward.service.gathering.MAX_GROUP_DOCUMENTS", 10)
    hook.is_down = True
    with pytest.raises(rw.AuditError) as raised:
        rag.index("kb", (doc(f"d{at}", f"text {at}") for at in range(45)), on_error="collect")
    hook.is_down = False
    assert raised.value.report.indexed == len(rag.documents("kb")) - 2 == len(hook[0].documents) == 10


def test_closing_offers_kept_events_and_tells_of_their_loss(hook):
    rag = rw.connect(":memory:", embedder=FakeEmbedder(), audit=hook)
    rag.tenant("acme").index("kb", [])
    hook.is_down = True
    with pytest.raises(rw.AuditError):
        rag.tenant("acme").erase("kb")
    with pytest.raises(rw.AuditError, match="not recorded: 1"):
        rag.close()
    hook.is_down = False
    rag.close()
    assert hook.take() == ["index", "erase"]


def test_a_hook_that_would_never_run_is_refused():
    async def later(event):
        pass

    for arguments in {"audit": later}, {"audit": "audit.jsonl"}, {"audit_queries": True}:
        with pytest.raises(rw.InvalidInputError, match="audit"):
            rw.connect(":memory:", embedder=FakeEmbedder(), **arguments)
    with pytest.raises(rw.AuditError, match="awaitable"):
        rw.connect(":memory:", audit=lambda event: later(event)).tenant("acme").usage()


def test_an_audited_store_has_the_capabilities_of_its_store_and_no_others():
    class Bare:
        def close(self):
            pass

    for store in MemoryStore(), Bare():
        audited = AuditedStore(store, trail.Trail(print))
        for _, capability in inspect.getmembers(
            protocol, lambda each: getattr(each, "_is_runtime_protocol", 0)
        ):
            methods = [name for name in dir(capability) if not name.startswith("_")]
            found = all(inspect.getattr_static(audited, name, None) for name in methods)
            assert found == isinstance(audited, capability) == isinstance(store, capability)


def test_without_a_hook_nothing_is_wrapped():
    rag = rw.Rag(store := MemoryStore(), FakeEmbedder())
    assert (rag.search.__func__, rag._store) == (rw.Rag.search, store)


def test_the_line_of_each_change_and_erasure_is_synced(tmp_path, monkeypatch):
    path, synced = tmp_path / "audit.jsonl", []
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(json.loads(path.read_text().splitlines()[-1])))
    rag = rw.connect(":memory:", embedder=FakeEmbedder(), audit=rw.AuditFile(path))
    with rw.context("acme"):
        for name in "kb", "more":
            rag.index(name, DOCUMENTS)
        rag.search("kb", "claim", principals=ALL)
        rag.erase("kb")
        rag.erase_tenant()
        rag.drop("kb")
    assert [each["operation"] for each in synced] == ["index", "index", "erase", "erase_tenant", "drop"]


def test_the_file_gets_whole_lines_and_follows_a_rotation(tmp_path, monkeypatch):
    path, text = tmp_path / "audit.jsonl", 'a\n"b"\u2028\x1b[2J'
    acme = rw.connect(":memory:", embedder=FakeEmbedder(), audit=rw.AuditFile(path)).tenant("acme")
    write = os.write
    monkeypatch.setattr(os, "write", lambda file, data: write(file, data[:20]))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda at: acme.index("kb", [doc(f"{text}{at}")]), range(20)))
    ids = {json.loads(line)["documents"][0]["id"] for line in path.read_text("ascii").splitlines()}
    assert ids == {f"{text}{at}" for at in range(20)}

    def fill_disk(file, data):
        write(file, data[:20])
        raise OSError(28, "No space left on device")

    path.rename(tmp_path / "old.jsonl")
    monkeypatch.setattr(os, "write", fill_disk)
    with pytest.raises(rw.AuditError):
        acme.usage()
    monkeypatch.undo()
    acme.usage()
    assert (json.loads(path.read_text())["operation"], path.stat().st_mode & 0o777) == ("usage", 0o600)
    with pytest.raises(rw.AuditError, match="cannot open"):
        rw.AuditFile(tmp_path / "absent/audit.jsonl")
