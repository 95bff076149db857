"""A real local Ray with two workers, writing to a real PostgreSQL. test_ray.py runs this file."""

import json
import os
import signal
from contextlib import suppress
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import pytest

import ragward as rw
from ragward.cli import main
from ragward.credentials import CredentialKey, EnvironmentCredentials
from ragward.embedders import choosing
from ragward.integrations.ray_tasks import cluster
from tests.cli.conftest import FakeModel, write
from tests.contract.page import run_page

TENANTS = ("single", "parallel", "acme")


class Mortal(FakeModel):
    """Kills its own process the first time that it meets a text "die MARKER_FILE"."""

    def embed(self, texts, purpose):
        for text in texts:
            if (marker := text.partition("die ")[2]) and not Path(marker).exists():
                Path(marker).write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
        return super().embed(texts, purpose)


def prepare_worker():
    from ragward.service import indexing

    choosing.OnnxEmbedder = Mortal
    indexing.COMMIT_SECONDS = 0  # so that the worker dies with part of its work committed


def variables(server, **where):
    keys = [CredentialKey(tenant=each, provider="AI.VectorStore:postgres", **where) for each in TENANTS]
    name = EnvironmentCredentials().variable
    return {name(key, field): server[field] for key in keys for field in ("user", "password")}


@pytest.fixture(scope="module")
def url():
    postgres = json.loads(os.environ["TEST_POSTGRES"])
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setattr(choosing, "OnnxEmbedder", FakeModel)
        on_workers_only = variables(postgres, region="eu", environment="staging")
        for name, value in (
            variables(postgres, region=None, environment="production") | on_workers_only
        ).items():
            patch.setenv(name, value)
        hook = {"worker_process_setup_hook": f"{__name__}.prepare_worker"}
        with cluster(num_cpus=2, object_store_memory=80 * 2**20, runtime_env=hook):
            for name in on_workers_only:
                patch.delenv(name)
            yield postgres["url"]


def connect(url):
    return rw.connect(url, credentials=EnvironmentCredentials())


def contents(url, tenant, collection):
    with connect(url) as rag, rw.context(tenant):
        documents = [
            rag.get(collection, each.id, principals=each.principals) for each in rag.documents(collection)
        ]
        hits = rag.search(collection, "row 7", principals=["team:1"], top_k=50, exact=True).hits
        return documents, [replace(hit, id="") for hit in hits]


def test_the_flag_with_a_killed_worker_equals_a_single_process(url, tmp_path, monkeypatch, capsys):
    def index(tenant, *flags):
        status = main(["index", "docs", "--store", url, "--tenant", tenant, "--prune", "--json", *flags])
        out, err = capsys.readouterr()
        return status, json.loads(out) | {"err": err}

    monkeypatch.chdir(tmp_path)
    rows = [f"{at % 290:03},row {at},team:{at % 3}\n" for at in range(300)]
    write("docs/rows.csv", "".join(["id,content,principals\n", *rows, f"last,die {tmp_path}/died,team:1\n"]))
    for at in range(6):
        write(f"docs/{at}.md", f"# File {at}\n\nrow {at}")
    write("docs/bad.txt", b"\xff")
    write("docs/old.txt", "cafÃ©")
    (status, parallel), (_, single) = index("parallel", "--ray"), index("single")
    assert int((tmp_path / "died").read_text()) != os.getpid()
    assert (status, parallel["failures"]) == (1, single["failures"])
    assert len(single["failures"]) == 1
    assert parallel["err"].count("old.txt is indexed, but looks garbled") == 1
    assert contents(url, "parallel", "default") == contents(url, "single", "default")

    Path("docs/bad.txt").unlink()
    write("docs/rows.csv", "".join(["id,content,principals\n", *rows[10:]]))
    status, again = index("parallel", "--ray")
    assert (status, again["unchanged"], again["embedded"], again["pruned"]) == (0, 297, 0, 1)


def test_the_sink_with_a_killed_worker_equals_a_single_process(url, tmp_path):
    import pyarrow as pa
    import ray.data

    from ragward.integrations.ray import RagSink

    texts = [f"row {at}" for at in range(299)] + [f"die {tmp_path}/died"]
    principals = [[f"team:{at % 3}"] if at else [] for at in range(300)]
    table = pa.table({"id": [f"{at:03}" for at in range(300)], "content": texts, "principals": principals})
    with pytest.raises(rw.MissingContextError):
        RagSink(partial(connect, url), "sunk")
    with rw.context("parallel", region="eu", environment="staging"):
        sink = RagSink(partial(connect, url), "sunk", on_error="collect")
        with pytest.raises(rw.CredentialError), connect(url) as rag:
            rag.index("sunk", table)
    ray.data.from_arrow([table[:150], table[150:]]).write_datasink(sink)
    with connect(url) as rag, rw.context("single"):
        rag.index("sunk", table, on_error="collect")
    assert (tmp_path / "died").exists()
    assert (sink.report.indexed + sink.report.unchanged, [each.id for each in sink.report.failures]) == (
        299,
        ["000"],
    )
    assert contents(url, "parallel", "sunk") == contents(url, "single", "sunk")


@pytest.mark.parametrize("lexical", [None, "tantivy"])
def test_the_sink_refuses_a_store_in_memory(url, lexical):
    import pyarrow as pa

    from ragward.integrations.ray import RagSink

    with rw.context("acme"):
        sink = RagSink(partial(rw.connect, ":memory:", lexical=lexical), "lost")
    with pytest.raises(rw.InvalidInputError, match="would be lost"):
        sink.write([pa.table({"id": ["a"], "content": ["A"], "principals": [["x"]]})], None)


def test_the_example_in_the_docs_runs(url, monkeypatch, capsys):
    monkeypatch.setenv("RAGWARD_STORE", url)
    run_page("ray.md")
    assert capsys.readouterr().out.splitlines()[-1] == "1"


def test_every_socket_is_on_loopback_and_reporting_is_off(url):
    import ray

    # isort: split
    import psutil  # Ray brings it

    addresses = []
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            addresses += [
                end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end
            ]
    assert addresses
    assert [each for each in addresses if not ip_address(each.removeprefix("::ffff:")).is_loopback] == []
    on_a_worker = ray.get(ray.remote(lambda: dict(os.environ)).remote())
    assert (on_a_worker["RAY_USAGE_STATS_ENABLED"], on_a_worker["HOME"]) == ("0", str(Path.home()))
