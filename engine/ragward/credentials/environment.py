"""Credentials in environment variables."""

import os
import re
from collections.abc import Mapping

from ragward.credentials.protocol import CredentialKey

_FIELDS = ("api_key", "user", "password")
_KINDS = {"AI": "AI", "AI.VectorStore": "STORE"}
_PIECE = re.compile(rb"([a-z0-9]+)|((?<=[a-z0-9])-(?=[a-z0-9]))|.", re.DOTALL)


class EnvironmentCredentials:
    """Reads `RAGWARD__<TENANT>[__<REGION>]__<ENVIRONMENT>__<AI or STORE>__<PROVIDER ID>__<NAME>__<FIELD>`.

    For example `RAGWARD__ACME__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY`. No two keys share a variable.
    """

    def variable(self, key: CredentialKey, field: str = "api_key") -> str:
        kind, _, provider_id = key.provider.partition(":")
        owner = [_encode(part) for part in (key.tenant, key.region, key.environment) if part is not None]
        return "__".join(
            ["RAGWARD", *owner, _KINDS[kind], _encode(provider_id), _encode(key.name), field.upper()]
        )

    def resolve(self, key: CredentialKey) -> Mapping[str, str] | None:
        stem = self.variable(key, "")
        return {field: value for field in _FIELDS if (value := os.environ.get(stem + field.upper()))} or None

    def locate(self, key: CredentialKey, fields: tuple[str, ...]) -> str:
        return " and ".join(f"the variable {self.variable(key, field)}" for field in fields)


def _encode(part: str) -> str:
    """Encodes one part of a key for a variable's name, reversibly.

    Small letters become capitals, a hyphen between letters or digits becomes `_`, and any other byte becomes
    `x` and its hex. The result never has `__`, or `_` at either end.
    """
    return _PIECE.sub(
        lambda piece: piece[1].upper() if piece[1] else b"_" if piece[2] else b"x%02x" % piece[0][0],
        part.encode(),
    ).decode()
