"""An operator's whole story, told through the client to a server of two processes that is under load."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import httpx
import pytest

import ragward as rw
from ragward.client import AccessError, Client, last_request_id
from tests.cli import conftest as cli
from tests.files.samples import pdf
from tests.server.providers import Entra
from tests.server.support import PATIENCE, until
from tests.server.test_command import started

folder, ragward = cli.folder, cli.ragward

TENANTS = STAYER, LEAVER = "acme", "borealis"
STORE, BACKUP, TRAIL = Path("store"), Path("backup"), Path("audit.jsonl")


class Tenant:
    """A tenant's callers, each with a token of the provider's."""

    def __init__(self, name, provider, url, http):
        def client(token):
            return Client(url, token, http=http)

        self.name = name
        self.operator = client(provider.app(name, "write", "admin"))
        self.indexer = client(provider.app(name, "write"))
        self.hr, self.staff = client(provider.user(name, "u1", ["hr"])), client(provider.user(name, "u2"))

    def onboard(self):
        bands = pdf(f"Salary bands of {self.name} start at 50,000.")
        self.indexer.upload("kb", bands, name="bands.pdf", principals=["group:hr"])
        travel = f"# Travel\n\nHotels cost {self.name} up to 90 euros.".encode()
        self.indexer.upload("kb", travel, name="travel.md", principals=[rw.TENANT])


class Load:
    """Searches and writes for each tenant until it is told to leave. Any failure fails the test."""

    def __init__(self, tenants, pool):
        self.calls, self.written = Counter(), {each.name: [] for each in tenants}
        self._stops = {each.name: threading.Event() for each in tenants}
        self._runs = {
            each.name: [
                pool.submit(self._repeat, work, each) for work in (self._search, self._search, self._write)
            ]
            for each in tenants
        }

    def goes_on(self):
        """Waits until each tenant has made some more calls of each kind."""
        before = self.calls.copy()
        runs = [run for each in self._runs.values() for run in each]
        wanted = [(name, kind) for name in self._runs for kind in ("_search", "_write")]
        until(
            lambda: (
                any(run.done() for run in runs) or all(self.calls[key] > before[key] + 2 for key in wanted)
            )
        )
        assert [run.result() for run in runs if run.done()] == []

    def leave(self, *names):
        for name in names or self._stops:
            self._stops[name].set()
        for name in names or list(self._runs):
            for run in self._runs.pop(name):
                run.result()

    def _repeat(self, work, tenant):
        for number in count():
            work(tenant, number)
            self.calls[tenant.name, work.__name__] += 1
            if self._stops[tenant.name].wait(0.02):
                return

    def _search(self, tenant, _):
        first = tenant.staff.search("kb", "hotels cost").hits[0]
        assert (first.document_id, tenant.name in first.text) == ("travel.md", True)

    def _write(self, tenant, number):
        note = rw.Document(f"note {number}", f"Note {number} of {tenant.name}.", principals=["group:clerks"])
        tenant.indexer.index("kb", [note])
        self.written[tenant.name].append(note.id)


@contextmanager
def serving(provider, workers):
    flags = " ".join([f"--store {STORE} --audit {TRAIL}", *provider.flags()])
    # Each request has a connection of its own, so that both processes get some.
    http = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), timeout=PATIENCE)
    with started(flags, workers, secret=None) as (api, _, _), http:
        yield [Tenant(name, provider, f"http://127.0.0.1:{api.port}", http) for name in TENANTS]


def found(client, query="salary bands"):
    return [hit.citation for hit in client.search("kb", query, mode="lexical").hits]


def files_with(text):
    return [path for path in STORE.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def ids(tenant):
    return {each.id for each in tenant.operator.documents("kb")}


def test_from_onboarding_to_restoring(ragward, monkeypatch):
    monkeypatch.setenv("RAGWARD_STORE", str(STORE))
    with Entra(*TENANTS) as provider:
        with serving(provider, workers=2) as (stayer, leaver), ExitStack() as stack:
            # Two tenants come on board, and upload their files.
            for tenant in stayer, leaver:
                tenant.onboard()
                assert (found(tenant.hr), found(tenant.staff)) == (["bands.pdf, page 1"], [])
                assert tenant.operator.usage()["kb"].documents == 2
            assert ragward.json("tenants")["names"] == list(TENANTS)
            load = Load([stayer, leaver], stack.enter_context(ThreadPoolExecutor(6)))
            stack.callback(load.leave)

            # A backup, while they go on.
            load.goes_on()
            before_backup = set(load.written[LEAVER])
            ragward.json(f"backup {BACKUP}")

            # A rebuild with another model, during which one tenant revokes. Then the switch.
            for name in TENANTS:
                ragward.json(f"reindex kb-2 --collection kb --embedder another/model --tenant {name}")
            stayer.indexer.update("kb", ["bands.pdf"], principals=["group:board"])
            revocation = last_request_id()
            load.goes_on()
            switch = ragward.json("alias kb kb-2")
            assert (switch["updated"], switch["copied"] > 0) == (1, True)
            load.goes_on()
            assert ragward.json("drop kb --yes")["remaining"] == []
            load.goes_on()
            assert list(stayer.operator.usage()) == ["kb-2"]

            # The revocation holds, and the operator can say why.
            assert (found(stayer.hr), found(leaver.hr)) == ([], ["bands.pdf, page 1"])
            shown = last_request_id()
            why = stayer.operator.explain("kb", "salary bands", "bands.pdf", principals=["group:hr"])
            assert why.reason == "unreadable"
            for client in stayer.hr, stayer.indexer:
                with pytest.raises(AccessError):
                    client.erase_tenant()

            # The trail says who was shown what, and who changed what.
            whole_lines = TRAIL.read_text().split("\n")[:-1]
            trail = {event["request_id"]: event for event in map(json.loads, whole_lines)}
            assert [
                (event["tenant"], event["subject"], each["id"], each["action"])
                for event in (trail[shown], trail[revocation])
                for each in event["documents"]
            ] == [(LEAVER, "u1", "bands.pdf", "shown"), (STAYER, "indexer", "bands.pdf", "access")]

            # One tenant leaves, and no byte of it stays: its name is in each of its texts.
            load.leave(LEAVER)
            assert ids(leaver) == {"bands.pdf", "travel.md", *load.written[LEAVER]}
            assert files_with(LEAVER)
            report = leaver.operator.erase_tenant()
            assert (report.erased["kb-2"].documents, report.remaining) == (2 + len(load.written[LEAVER]), [])
            load.goes_on()
            load.leave()
            assert (files_with(LEAVER), ragward.json("tenants")["names"]) == ([], [STAYER])
            assert ids(stayer) == {"bands.pdf", "travel.md", *load.written[STAYER]}
            with pytest.raises(rw.TenantNotFoundError):
                leaver.operator.erase_tenant()

        # The backup restores that day, and the trail names what must be revoked again.
        STORE.rename("retired")
        BACKUP.rename(STORE)
        with serving(provider, workers=1) as (stayer, leaver):
            assert before_backup < ids(leaver)
            assert found(leaver.hr) == found(stayer.hr) == ["bands.pdf, page 1"]
            revoked = [each["id"] for each in trail[revocation]["documents"]]
            stayer.indexer.update("kb", revoked, principals=["group:board"])
            assert found(stayer.hr) == []
