"""A check for any store with aliases: switches while another connection reads and writes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ragward as rw
from ragward.testing import FakeEmbedder

TENANTS = "acme", "globex"


def check_switches_under_load(server, operator):
    """Both need the fake embedders of 16 and 24 dimensions."""
    stop, gone, rounds = threading.Event(), {tenant: set() for tenant in TENANTS}, threading.Semaphore(0)

    def write(tenant):
        rag, number = server.tenant(tenant), 0
        while not stop.wait(0.01):
            ids = [f"{fate} {number}" for fate in ("kept", "revoked", "deleted")]
            rag.index("kb", [rw.Document(id, f"common {id}", principals=["reader"]) for id in ids])
            assert rag.update("kb", ids[1:2], principals=["other"]).missing == 0
            rag.delete("kb", ids[2:])
            gone[tenant] = gone[tenant] | set(ids[1:])
            rounds.release()
            number += 1
        return number

    def read(tenant):
        while not stop.wait(0.002):
            earlier = gone[tenant]
            found = server.tenant(tenant).search("kb", "revoked deleted", principals=["reader"], top_k=50)
            assert found.hits
            assert earlier.isdisjoint(hit.document_id for hit in found.hits)

    for tenant in TENANTS:
        server.tenant(tenant).index("kb", [rw.Document("first", "common", principals=["reader"])])
    with ThreadPoolExecutor(4) as pool:
        writers, readers = ([pool.submit(work, each) for each in TENANTS] for work in (write, read))
        try:
            operator.tenant("acme").reindex("kb", "kb-2", embedder=FakeEmbedder(24))
            for target in "kb-2", "kb", "kb-2":
                assert all(rounds.acquire(timeout=30) for _ in range(4))
                operator.alias("kb", target)
        finally:
            stop.set()
            for each in readers + writers:
                each.result()

    for tenant, writer in zip(TENANTS, writers, strict=True):
        expected = {"first": ["reader"]}
        for number in range(writer.result()):
            expected |= {f"kept {number}": ["reader"], f"revoked {number}": ["other"]}
        assert {
            each.id: list(each.principals) for each in server.tenant(tenant).documents("kb-2")
        } == expected
