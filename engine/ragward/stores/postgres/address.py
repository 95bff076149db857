"""From a URL to libpq's parameters.

libpq fills in whatever it is not told from the environment, a service file and the home folder. So all
that decides where a connection goes, how it is protected and who logs in is stated here.
"""

import re
import ssl
from collections.abc import Mapping

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ragward.credentials.endpoints import check_endpoint, is_loopback
from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError

_SECRET = {"password", "passfile", "sslpassword", "sslcert", "sslkey", "service"}
_ACCEPTED = {
    *("host", "hostaddr", "port", "dbname", "user", "target_session_attrs", "load_balance_hosts"),
    *("sslmode", "sslrootcert", "sslcrl", "sslnegotiation", "channel_binding"),
    *("application_name", "connect_timeout", "tcp_user_timeout", "keepalives_idle"),
}
_DEFAULTS = {
    "hostaddr": "",
    "port": "5432",
    "options": "",
    "target_session_attrs": "read-write",  # a standby may lag behind a revocation
    "client_encoding": "UTF8",
    "application_name": "ragward",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "tcp_user_timeout": "60000",
    "password": "",
    "passfile": "/dev/null/none",  # cannot exist; a file that is merely empty would draw a warning
    "sslcertmode": "disable",
    "gssencmode": "disable",
    "require_auth": "!gss,!sspi",
}


def parse_address(url: str, *, require_api_key: bool) -> dict[str, str]:
    """Returns all parameters but the credential. It opens no socket, and never quotes the URL."""
    given = _parameters(url)
    if refused := sorted(_SECRET.intersection(given)):
        raise InvalidInputError(
            f"a PostgreSQL URL may not give `{refused[0]}`; name the server in the URL, "
            "and put `user` and `password` in the tenant's credential"
        )
    if unknown := sorted(set(given) - _ACCEPTED):
        raise InvalidInputError(f"a PostgreSQL URL may not give {show(unknown[0])}")
    hosts = given.get("host", "").split(",")
    if not all(hosts) or not given.get("dbname"):
        raise InvalidInputError("the URL must name a host and a database: postgresql://HOST/DATABASE")
    if "@" in given["dbname"] or not re.fullmatch("[0-9,]*", given.get("port", "")):
        raise InvalidInputError("the PostgreSQL URL is malformed; note that it may not hold a password")

    endpoints = [*hosts, *filter(None, given.get("hostaddr", "").split(","))]
    remote = [host for host in endpoints if not (host.startswith("/") or is_loopback(host))]
    parameters = _DEFAULTS | {"sslmode": "verify-full" if remote else "prefer"} | given
    verified = parameters["sslmode"] == "verify-full"
    if remote and not verified:
        raise InvalidInputError(
            f"{show(remote[0])} is not loopback, so it needs verified TLS; leave `sslmode` at verify-full, "
            "and give `sslrootcert` for a private authority"
        )
    for host in remote:
        check_endpoint(host, tls=verified, require_api_key=require_api_key)
    if verified and not parameters.get("sslrootcert"):  # libpq's own OpenSSL may not know the system's paths
        parameters["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"

    if require_api_key and "user" in given:
        raise InvalidInputError("leave the user out of the URL; it comes from the tenant's credential")
    if not require_api_key and not given.get("user"):
        raise InvalidInputError("with require_api_key=False, name the role: postgresql://ROLE@HOST/DATABASE")
    return parameters


def with_login(parameters: Mapping[str, str], credential: Mapping[str, str] | None) -> dict[str, str]:
    if credential is None:
        return dict(parameters)
    return {**parameters, "user": credential["user"], "password": credential["password"]}


def _parameters(url: str) -> dict[str, str]:
    if not isinstance(url, str) or not url.startswith(("postgresql://", "postgres://")):
        raise InvalidInputError("a PostgreSQL URL starts with postgresql://")
    try:
        return {name: str(value) for name, value in conninfo_to_dict(check_name("the URL", url)).items()}
    except (psycopg.ProgrammingError, UnicodeError) as error:
        # Its message may quote a password, so it must not become the context of ours.
        unknown = None if "@" in url else re.match(r'invalid URI query parameter: "(\w+)"', str(error))
    if unknown:
        raise InvalidInputError(f"a PostgreSQL URL may not give {show(unknown[1])}")
    raise InvalidInputError("the PostgreSQL URL is malformed, or has a parameter that is not known")
