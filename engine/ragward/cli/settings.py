"""A command's settings: each from its flag, else its RAGWARD_* variable, else ./ragward.toml."""

import os
import tomllib
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragward.embedders.openai_profiles import PROFILES
from ragward.model.checks import (
    check_choice,
    check_collections,
    check_flag,
    check_integer,
    check_label,
    check_list,
    check_name,
    show,
)
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.sharing import Share

if TYPE_CHECKING:
    from ragward.embedders.protocol import Reranker

FILE = "ragward.toml"

# Each with the argument of the embedder that it sets.
MODEL_SETTINGS = {
    "embedder": "model",
    "embedder_file": "file",
    "pooling": "pooling",
    "query_prefix": "query_prefix",
    "document_prefix": "document_prefix",
    "max_tokens": "max_tokens",
    "device": "device",
    "embedder_url": "base_url",
    "embedder_dimensions": "dimensions",
}
_OPTIONS = {option.name: option.type for option in fields(Options)}
_TYPES = {
    **dict.fromkeys(["store", "collection", "tenant", "encoding", *MODEL_SETTINGS], str),
    **dict.fromkeys(["region", "environment", "vault_url", "vault_mount", "vault_prefix"], str),
    **dict.fromkeys(["vault_namespace", "vault_ca_file", "vault_token_file", "credentials_file"], str),
    **dict.fromkeys(
        ["aws_region", "aws_secrets_prefix", "aws_secrets_url", "aws_kms_key", "aws_kms_url"], str
    ),
    **dict.fromkeys(["lexical", "tantivy_folder", "group"], str),
    "language": str,
    "audit": str,
    "audit_queries": bool,
    **dict.fromkeys(["shared", "shared_principals"], list),
    "max_tokens": int,
    "embedder_dimensions": int,
    **_OPTIONS,
}
_CHOICES = {"pooling": ("mean", "cls"), "device": ("cpu", "cuda"), "lexical": ("tantivy", "tantivy+phrases")}
_MAY_BE_BLANK = {"query_prefix", "document_prefix", *_OPTIONS}


@dataclass(frozen=True, kw_only=True)
class Settings:
    store: str = ".ragward"
    collection: str = "default"
    tenant: str = "default"
    region: str | None = None
    environment: str | None = None
    vault_url: str | None = None
    vault_mount: str = "secret"
    vault_prefix: str = "ragward"
    vault_namespace: str | None = None
    vault_ca_file: str | None = None
    vault_token_file: str | None = None
    credentials_file: str | None = None
    aws_region: str | None = None
    aws_secrets_prefix: str | None = None
    aws_secrets_url: str | None = None
    aws_kms_key: str | None = None
    aws_kms_url: str | None = None
    lexical: str | None = None
    tantivy_folder: str | None = None
    group: str | None = None
    audit: str | None = None
    audit_queries: bool = False
    encoding: str = "utf-8"
    model: dict[str, Any] = field(default_factory=dict)  # only the arguments that were given
    hosted: dict[str, Any] = field(default_factory=dict)  # the same, if they name a hosted model
    language: str | None = None
    options: Options = field(default_factory=Options)
    states_chunk_sizes: bool = False
    shared: dict[str, Share] = field(default_factory=dict)

    def reranker(self, name: str | None) -> "Reranker | None":
        """Returns the cross-encoder that `--reranker` names, on the configured device."""
        if name is None:
            return None
        from ragward.embedders.cross_encoder import CrossEncoderReranker

        return CrossEncoderReranker(name, device=self.model.get("device", "cpu"))


def load(store: str | None, collection: str | None, tenant: str | None, **others: object) -> Settings:
    """A blank value is refused, not passed over: an unset shell variable must not select another tenant."""
    flags = {"store": store, "collection": collection, "tenant": tenant, **others}
    in_file = _read_file()
    values: dict[str, Any] = {}
    for name in _TYPES:
        variable = f"RAGWARD_{name.upper()}"
        if flags.get(name) is not None:
            values[name] = _checked(name, flags[name], f"--{name.replace('_', '-')}")
        elif (text := os.environ.get(variable)) is not None:
            is_number = _TYPES[name] is int and text.strip().isdecimal() and len(text) < 20
            value = text.split(",") if _TYPES[name] is list else int(text) if is_number else text
            values[name] = _checked(name, value, variable)
        elif name in in_file:
            values[name] = _checked(name, in_file[name], f"{name} in {FILE}")
    if "://" in values.get("store", "") and "tenant" not in values:
        raise InvalidInputError(
            "a remote store is shared, so it has no default tenant; give --tenant, "
            "or --login to a command that reaches all tenants"
        )
    if "audit" in values:  # a worker may have another current folder
        values["audit"] = str(Path(values["audit"]).expanduser().absolute())
    elif values.get("audit_queries"):
        raise InvalidInputError("audit_queries needs the setting audit, which names the file")
    values["shared"] = _shares(values.get("shared", []), values.pop("shared_principals", []))
    model = {argument: values.pop(name) for name, argument in MODEL_SETTINGS.items() if name in values}
    is_hosted = model.get("model", "").startswith(tuple(f"{profile}:" for profile in PROFILES))
    values["states_chunk_sizes"] = "max_chunk_characters" in values or "chunk_overlap_characters" in values
    options = Options(**{name: values.pop(name) for name in _OPTIONS if name in values})
    return Settings(**values, model=model, hosted=model if is_hosted else {}, options=options)


def load_for_search(
    store: str | None, collections: list[str] | None, tenant: str | None, **others: object
) -> tuple[Settings, list[str]]:
    """Returns the settings, whose collection is the first, and all the collections to search."""
    settings = load(store, collections[0] if collections else None, tenant, **others)
    return settings, check_collections(collections or settings.collection)


def _shares(pairs: list[str], principals: list[str]) -> dict[str, Share]:
    shares: dict[str, Share] = {}
    for pair in pairs:
        collection, _, owner = (part.strip() for part in pair.partition("="))
        if not (collection and owner):
            raise InvalidInputError(f"shared takes COLLECTION=TENANT, not {show(pair)}")
        share = Share(owner, [name.strip() for name in principals])
        if shares.setdefault(collection, share) != share:
            raise InvalidInputError(f"shared gives the collection {show(collection)} two owners")
    return shares


def _read_file() -> dict[str, Any]:
    try:
        values = tomllib.loads(Path(FILE).read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeError as error:
        raise InvalidInputError(f"{FILE} is not UTF-8 text; save it in that encoding") from error
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"cannot read {FILE}: {error}") from error
    for name, value in values.items():
        if name not in _TYPES:
            near = get_close_matches(name.lower(), _TYPES, 1)
            advice = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(_TYPES)}"
            if isinstance(value, dict):
                advice = "write every setting at the top level, in no table"
            raise InvalidInputError(f"{FILE} has the unknown key {show(name)}; {advice}")
    return values


def _checked(name: str, value: object, origin: str) -> object:
    if _TYPES[name] is int:
        return check_integer(origin, value, 0, 2**31 - 1)
    if _TYPES[name] is bool:
        return check_flag(origin, {"true": True, "false": False}.get(str(value).lower(), value))
    if _TYPES[name] is list:
        return [check_name(f"an item of {origin}", each) for each in check_list(origin, value)]
    if name in _CHOICES:
        check_choice(origin, value, _CHOICES[name])
    return check_label(origin, value) if name in _MAY_BE_BLANK else check_name(origin, value)
