"""Checks that an address is safe to send a credential to. Nothing here opens a socket or looks up a name."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError

# Strict, so that every HTTP library finds the same host in it as we do.
_HTTP_URL = re.compile(
    r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~%/-]*)?", re.ASCII | re.IGNORECASE
)


def is_loopback(host: str) -> bool:
    """Whether the host is `localhost` or a loopback address. No other name is trusted to resolve to one."""
    try:
        return ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_endpoint(host: str, *, tls: bool, require_api_key: bool) -> None:
    """Refuses a host that is not loopback, unless it is reached with both TLS and a credential."""
    if not isinstance(require_api_key, bool):
        raise InvalidInputError(
            f"require_api_key must be True or False, not {type(require_api_key).__name__}"
        )
    if is_loopback(host):
        return
    if not tls:
        raise InvalidInputError(f"{show(host)} is not a loopback address, so it must be reached over TLS")
    if not require_api_key:
        raise InvalidInputError(
            f"{show(host)} is not a loopback address, so it needs a credential; leave require_api_key on"
        )


def check_http_url(what: str, url: object, *, require_api_key: bool) -> str:
    """Applies `check_endpoint` to a URL, and returns its host. Errors never quote it, as it may be secret."""
    address = check_name(what, url)
    try:
        parts = urlsplit(address)
        host = parts.hostname if _HTTP_URL.fullmatch(address) and parts.port != 0 else None
    except ValueError:
        host = None
    if host is None:
        raise InvalidInputError(
            f"{what} must look like https://host[:port][/path], with no user, password or query; "
            "keys come from `credentials`"
        )
    check_endpoint(host, tls=parts.scheme == "https", require_api_key=require_api_key)
    return host


def check_timeout(timeout: object) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout <= 86_400:
        raise InvalidInputError(f"timeout must be a number of seconds, up to a day, not {show(timeout)}")
    return timeout
