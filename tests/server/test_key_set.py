"""When the keys at a JWKS address are fetched, and what an outage of their provider does."""

import threading

import pytest

import ragward as rw
from ragward.server.errors import Refusal
from ragward.server.tokens import keys
from tests.server.providers import Cognito, public_jwk
from tests.server.support import PATIENCE, refused, until
from tests.server.test_tokens import later


@pytest.fixture
def provider():
    with Cognito() as provider:
        yield provider


def status(tokens, provider, key="first"):
    try:
        tokens.verify(provider.user("acme", "ada", key=key))
    except Refusal as refusal:
        return refusal.status
    return 200


def fetches(provider):
    """Counts them, once those in the background have ended."""
    for thread in threading.enumerate():
        if thread.name == "key set":
            thread.join(PATIENCE)
    return len(provider.agents)


def test_requests_at_once_share_one_fetch_that_names_its_user_agent(provider, meanwhile):
    tokens = provider.tokens()
    provider.awake.clear()
    waiting = [meanwhile(status, tokens, provider) for _ in range(8)]
    until(lambda: provider.agents)
    provider.awake.set()
    assert [each.result() for each in waiting] == [200] * 8
    assert provider.agents == [f"ragward/{rw.__version__}"]


def test_a_withdrawn_key_is_refused_once_the_keys_are_five_minutes_old(provider, monkeypatch):
    tokens = provider.tokens()
    assert status(tokens, provider) == 200
    provider.publish(public_jwk("second"))
    later(monkeypatch, 200)
    assert (status(tokens, provider), fetches(provider)) == (200, 1)
    later(monkeypatch, 100)
    assert (status(tokens, provider), fetches(provider)) == (401, 2)


@pytest.mark.parametrize(("settings", "seconds"), [({}, 3600), ({"jwks_max_age": 900}, 900)])
def test_the_last_keys_bridge_an_outage_for_the_stated_time(provider, monkeypatch, caplog, settings, seconds):
    tokens = provider.tokens(**settings)
    assert status(tokens, provider) == 200
    provider.status = 502
    later(monkeypatch, 300)
    assert [status(tokens, provider) for _ in range(20)] == [200] * 20
    assert status(tokens, provider, "second") == 503  # the provider may have this key
    assert (fetches(provider), caplog.text.count("keys_unavailable")) == (2, 1)

    later(monkeypatch, seconds - 400)
    assert (status(tokens, provider), fetches(provider)) == (200, 3)
    later(monkeypatch, 100)
    assert [status(tokens, provider) for _ in range(20)] == [503] * 20
    assert fetches(provider) == 4

    provider.status = 200
    later(monkeypatch, 10)
    assert (status(tokens, provider), fetches(provider)) == (200, 5)


def test_the_keys_of_the_start_bridge_an_outage_before_the_first_token(serve, provider):
    api = serve(tokens=provider.tokens())
    provider.status = 502
    assert api.found("claim", provider.user("acme", "ada")) == ["travel"]


def test_in_an_outage_no_request_waits_for_a_retry(serve, provider, monkeypatch):
    api = serve(tokens=provider.tokens())
    assert api.found("claim", provider.user("acme", "ada")) == ["travel"]
    provider.status = 502
    later(monkeypatch, 300)
    assert api.found("claim", provider.user("acme", "ada")) == ["travel"]

    monkeypatch.setattr(keys, "_FETCH_SECONDS", 10 * PATIENCE)
    provider.awake.clear()
    provider.status = 200
    provider.publish(public_jwk("second"))
    later(monkeypatch, 10)
    assert api.found("claim", provider.user("acme", "bob")) == ["travel"]
    assert any(thread.name == "key set" for thread in threading.enumerate())
    provider.awake.set()
    assert fetches(provider) == 3
    refused(api.post("search", provider.user("acme", "eve"), query="claim"), 401, "invalid_token")


def test_a_provider_that_never_answers_is_a_503(provider, monkeypatch):
    tokens = provider.tokens()
    monkeypatch.setattr(keys, "_FETCH_SECONDS", 0.05)
    provider.awake.clear()
    assert status(tokens, provider) == 503


def test_a_late_answer_does_not_bring_back_a_withdrawn_key(provider, monkeypatch):
    tokens, held_up = provider.tokens(), provider.awake
    held_up.clear()
    with monkeypatch.context() as briefly:
        briefly.setattr(keys, "_FETCH_SECONDS", 0.05)
        assert status(tokens, provider) == 503
    until(lambda: provider.agents)

    provider.awake = threading.Event()
    provider.awake.set()
    provider.publish(public_jwk("second"))
    later(monkeypatch, 10)
    assert status(tokens, provider, "second") == 200
    held_up.set()
    assert (fetches(provider), status(tokens, provider)) == (2, 401)
