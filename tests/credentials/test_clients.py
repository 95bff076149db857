import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import ragward as rw
from ragward.credentials import EnvironmentCredentials, MemoryCredentials
from ragward.credentials.clients import Clients
from ragward.model.context import Context

ACME = Context(tenant="acme")


class Rig:
    def __init__(self, **options):
        self.credentials, self.opened = MemoryCredentials(), []
        defaults = {
            "credentials": self.credentials,
            "required": True,
            "open": self.open,
            "fields": ("api_key",),
        }
        self.clients = Clients(
            provider="AI:x", credential_name="default", close=self.close, **defaults | options
        )

    def open(self, fields):
        client = SimpleNamespace(fields=fields, closings=0)
        self.opened.append(client)
        time.sleep(0)  # lets another thread in
        return client

    def close(self, client):
        client.closings += 1

    def set(self, tenant, key, **parts):
        self.credentials.set(tenant=tenant, provider="AI:x", api_key=key, **parts)

    def client(self, context=ACME):
        with self.clients.lease(context) as client:
            return client


def test_a_client_is_kept_for_its_credential_key_alone():
    rig = Rig()
    owners = [{"tenant": "acme"}, {"tenant": "Acme"}, {"tenant": "acme", "region": "cn"}]
    owners.append({"tenant": "acme", "environment": "staging"})
    for owner in owners:
        rig.set(key="the same secret", **owner)
    for _ in range(2):
        assert [id(rig.client(Context(**owner))) for owner in owners] == list(map(id, rig.opened))


def test_a_rotated_client_is_closed_when_its_last_lease_ends():
    rig = Rig()
    rig.set("acme", "old")
    with rig.clients.lease(ACME) as old:
        rig.set("acme", "new")
        assert rig.client().fields == {"api_key": "new"}
        assert old.closings == 0
    assert [client.closings for client in rig.opened] == [1, 0]
    rig.clients.close()
    assert [client.closings for client in rig.opened] == [1, 1]


def take_turns(rig, tenants, rounds):
    for tenant in list(range(tenants)) * rounds:
        rig.client(Context(tenant=str(tenant)))


def test_many_active_tenants_each_keep_their_client():
    take_turns(rig := Rig(required=False), 200, rounds=3)
    assert [client.closings for client in rig.opened] == [0] * 200


def test_a_few_tenants_over_the_capacity_cost_a_few_openings():
    take_turns(rig := Rig(required=False, capacity=32), 33, rounds=100)
    assert len(rig.opened) < 330  # a tenth of the calls
    assert sum(not client.closings for client in rig.opened) == 32


def test_an_idle_client_is_closed_once_no_call_uses_it():
    rig = Rig(required=False, idle_seconds=0.001)
    rig.client(Context(tenant="idle"))
    with rig.clients.lease(Context(tenant="slow")):
        time.sleep(0.002)
        rig.client()
        assert [client.closings for client in rig.opened] == [1, 0, 0]
    assert [client.closings for client in rig.opened] == [1, 1, 0]


def test_a_removed_key_closes_its_client_and_the_error_names_the_variable(monkeypatch):
    variable = "RAGWARD__ACME__PRODUCTION__AI__X__DEFAULT__API_KEY"
    rig = Rig(credentials=EnvironmentCredentials())
    monkeypatch.setenv(variable, "k")
    rig.client()
    monkeypatch.delenv(variable)
    with pytest.raises(rw.CredentialError, match=variable):
        rig.client()
    assert [client.closings for client in rig.opened] == [1]


@pytest.mark.parametrize(
    "fields", [{}, {"token": "secret"}, *({"api_key": k} for k in ("", 7, "secret\n", "secreté"))]
)
@pytest.mark.parametrize("required", [True, False])
def test_an_unusable_credential_is_refused_before_a_client_opens(fields, required):
    rig = Rig(credentials=SimpleNamespace(resolve=lambda _: fields), required=required)
    with pytest.raises(rw.CredentialError, match="api_key") as caught:
        rig.client()
    assert rig.opened == []
    assert "secret" not in str(caught.value)


def test_a_waived_key_is_still_used_where_there_is_one():
    rig = Rig(required=False)
    assert rig.client().fields is None
    rig.set("acme", "k")
    assert rig.client().fields == {"api_key": "k"}


def test_a_failing_resolver_is_an_error_even_if_the_key_is_waived():
    def resolve(_):
        raise TimeoutError

    with pytest.raises(rw.CredentialError, match="TimeoutError") as caught:
        Rig(credentials=SimpleNamespace(resolve=resolve), required=False).client()
    assert caught.value.retryable


def test_a_failed_opening_is_tried_again():
    results = iter([ZeroDivisionError, SimpleNamespace])

    def open(_):
        if (kind := next(results)) is ZeroDivisionError:
            raise kind
        return kind(closings=0)

    rig = Rig(open=open, required=False)
    with pytest.raises(ZeroDivisionError):
        rig.client()
    client = rig.client()
    rig.clients.close()
    assert client.closings == 1


def test_secrets_are_redacted_also_after_rotation():
    rig = Rig(fields=("user", "password"))
    for password in ("old\\word", "new-word"):
        rig.credentials.set(tenant="acme", provider="AI:x", user="ann", password=password)
        rig.client()
    told = "ann: new-word, old\\word, " + repr("old\\word")
    assert rig.clients.redacted(told) == "ann: [redacted], [redacted], '[redacted]'"


def test_under_rotation_and_eviction_no_thread_holds_a_closed_or_foreign_client():
    rig = Rig(capacity=3)

    def work(seed):
        choices = random.Random(seed)
        for _ in range(200):
            tenant = choices.choice("abcde")
            rig.set(tenant, f"{tenant}{choices.randrange(2)}")
            with rig.clients.lease(Context(tenant=tenant)) as client:
                time.sleep(0)
                assert (client.fields["api_key"][0], client.closings) == (tenant, 0)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sum(not client.closings for client in rig.opened) == 3
    rig.clients.close()
    assert {client.closings for client in rig.opened} == {1}


def test_a_forked_child_neither_uses_nor_closes_its_parents_client():
    rig = Rig(required=False)
    inherited = rig.client()
    if (child := os.fork()) == 0:
        try:
            own = rig.client()
            rig.clients.close()
            os._exit(0 if (own.closings, inherited.closings) == (1, 0) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert rig.client() is inherited
