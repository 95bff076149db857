"""Finds what a JSON Schema has no place for in a value, and pydantic would drop without a word."""

from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from typing import Any


def unknown_fields(value: Any, schema: Any, definitions: Mapping[str, Any]) -> Iterator[str]:
    """Yields the keys, at any depth, that the schema neither names nor allows. A null is no field."""
    if not isinstance(value, dict | list) or not isinstance(schema, Mapping):
        return
    if "$ref" in schema:
        yield from unknown_fields(value, definitions[schema["$ref"].rpartition("/")[2]], definitions)
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        kind = "object" if isinstance(value, dict) else "array"
        fitting = (each for each in choices if each.get("type", kind) == kind)
        yield from min(([*unknown_fields(value, each, definitions)] for each in fitting), key=len, default=[])
    elif isinstance(value, list):
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        for item, own in zip(value, schemas, strict=False):
            yield from unknown_fields(item, own, definitions)
    else:
        others = schema.get("additionalProperties", "properties" not in schema)
        for name, item in value.items():
            if (own := schema.get("properties", {}).get(name, others)) is False and item is not None:
                yield name
            yield from unknown_fields(item, own, definitions)
