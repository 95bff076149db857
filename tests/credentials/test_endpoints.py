import socket

import pytest

import ragward as rw
from ragward.credentials.endpoints import check_endpoint, check_http_url


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for name in ("socket", "getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the network was touched"))


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST", "127.0.0.1", "127.8.9.1", "[::1]"])
def test_loopback_needs_neither_tls_nor_a_key(host):
    assert check_http_url("url", f"http://{host}:80/v1", require_api_key=False) == host.strip("[]").lower()


@pytest.mark.parametrize(
    "host",
    ["db.invalid", "localhost.invalid", "127.0.0.1.invalid", "192.0.2.1", "0.0.0.0", "::", "127.1", ""],
)
def test_any_other_host_needs_both(host):
    check_endpoint(host, tls=True, require_api_key=True)
    with pytest.raises(rw.InvalidInputError, match="TLS"):
        check_endpoint(host, tls=False, require_api_key=True)
    with pytest.raises(rw.InvalidInputError, match="credential"):
        check_endpoint(host, tls=True, require_api_key=False)


@pytest.mark.parametrize("value", [None, 0, "", "false"])
def test_only_false_itself_waives_the_key(value):
    with pytest.raises(rw.InvalidInputError, match="True or False"):
        check_endpoint("localhost", tls=False, require_api_key=value)


@pytest.mark.parametrize(
    "url",
    [
        "https://user:secret@db.invalid",
        "https://db.invalid/v1?key=secret",
        "http://db.invalid\\secret@localhost",
        "http://localhost:secret",
        "http://localhost:99999",
        "http://local\nhost",
        "http://[::1",
        "ftp://localhost",
        "secret",
    ],
)
def test_an_unclear_url_is_refused_and_not_quoted(url):
    with pytest.raises(rw.InvalidInputError) as caught:
        check_http_url("url", url, require_api_key=True)
    assert "secret" not in str(caught.value)
