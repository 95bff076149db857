"""A store's address and options. No message here quotes the address: a mistyped one may hold a secret."""

import re
from dataclasses import dataclass, fields
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from ragward.model.checks import check_choice, check_integer, check_name
from ragward.model.errors import InvalidInputError

_FORM = "write it as qdrant+https://HOST:PORT"
_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+", re.ASCII)
_PATH = re.compile(r"(/[\w.~-]+)*", re.ASCII)
_RANGES = {
    "grpc_port": (1, 2**16 - 1),
    "timeout": (1, 86400),
    "retries": (0, 20),
    "shard_number": (1, 10000),
    "replication_factor": (1, 100),
    "hnsw_ef": (4, 2**20),
    "max_request_bytes": (2**16, 2**30),
}


class Address(NamedTuple):
    tls: bool
    host: str
    port: int  # of REST
    path: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            parts = urlsplit(check_name("the Qdrant address", url))
            scheme, host, port = parts.scheme.removeprefix("qdrant+"), parts.hostname or "", parts.port
        except ValueError:
            raise InvalidInputError(f"the Qdrant address is malformed; {_FORM}") from None
        if "@" in parts.netloc:
            raise InvalidInputError("a Qdrant address must not hold a user or key; give it in `credentials`")
        if parts.query or parts.fragment:
            raise InvalidInputError("give the options as keywords, or use `QdrantStore.from_url`")
        path = parts.path.rstrip("/")
        if (
            scheme not in ("http", "https")
            or port == 0
            or not (_HOST.fullmatch(host) and _PATH.fullmatch(path))
        ):
            raise InvalidInputError(f"the Qdrant address is malformed; {_FORM}")
        return cls(scheme == "https", host, port or 6333, path)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{self.path}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `QdrantStore`."""

    provider_id: str
    credential_name: str
    require_api_key: bool
    prefix: str
    prefer_grpc: bool
    grpc_port: int
    timeout: int
    retries: int
    shard_number: int
    replication_factor: int
    ordering: str
    hnsw_ef: int
    max_request_bytes: int

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                object.__setattr__(self, field.name, check_integer(field.name, value, *_RANGES[field.name]))
            elif field.type is str:
                object.__setattr__(self, field.name, check_name(field.name, value))
            elif not isinstance(value, bool):
                raise InvalidInputError(f"{field.name} must be true or false")
        check_choice("ordering", self.ordering, ("strong", "medium"))
        if not re.fullmatch(r"\w{1,64}", self.prefix, re.ASCII):
            raise InvalidInputError("prefix must be 1 to 64 ASCII letters, digits or underscores")


def split_options(url: str) -> tuple[str, dict[str, Any]]:
    """Returns the address without its query string, and the keywords that this holds."""
    address, _, query = check_name("the Qdrant address", url).partition("?")
    kinds = {field.name: field.type for field in fields(Settings)}
    options: dict[str, Any] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name not in kinds or name in options:
            raise InvalidInputError(
                f"the Qdrant address has an unknown or repeated option; the options are {', '.join(kinds)}. "
                "A key belongs in `credentials`"
            )
        if kinds[name] is int:
            if not re.fullmatch(r"[0-9]{1,18}", text):
                raise InvalidInputError(f"{name} must be a whole number")
            options[name] = int(text)
        elif kinds[name] is bool:
            options[name] = {"true": True, "false": False}.get(text.lower())
        else:
            options[name] = text
    return address, options
