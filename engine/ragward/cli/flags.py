"""The options that several commands share. None means that the settings decide."""

import json
import math
import re
from collections import defaultdict
from typing import Annotated, Any

from typer import Option

from ragward.model.access import LOOKS_LIKE_SEVERAL
from ragward.model.checks import INT64_MAX, INT64_MIN, show
from ragward.model.document import Metadata
from ragward.model.errors import InvalidInputError
from ragward.model.where import both

Scalar = str | int | float | bool

_OPERATORS = {">=": "$gte", "=>": "$gte", "<=": "$lte", "!=": "$ne", "<>": "$ne", ">": "$gt", "<": "$lt"}
# Any sign around the first `=`, a space before it, or a comparison that has none.
_COMPARISON = re.compile(r"([^=]+?)(\s*[<>!]=|\s*=[=>]|\s+=|\s*(?:<>|[<>])(?!.*=))\s*(.*)")

Store = Annotated[str | None, Option("--store", metavar="FOLDER_OR_URL", help="Default: ./.ragward")]
Collection = Annotated[str | None, Option("--collection", metavar="NAME", help="Default: default")]
Collections = Annotated[
    list[str] | None,
    Option("--collection", metavar="NAME", help="Repeat it to search several as one. Default: default"),
]
Shared = Annotated[
    list[str] | None,
    Option("--shared", metavar="COLLECTION=TENANT", help="Let all tenants search that tenant's collection."),
]
Tenant = Annotated[str | None, Option("--tenant", metavar="NAME", help="Default: default")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="K=V", help="Require this metadata. A repeated key allows any of its values."),
]
WhereJson = Annotated[
    str | None,
    Option("--where-json", metavar="JSON", help='A filter with operators, such as {"year": {"$gte": 2022}}.'),
]

Embedder = Annotated[
    str | None,
    Option(
        "--embedder",
        metavar="NAME_OR_FOLDER",
        help="An ONNX or BERT model, on the Hugging Face hub or in a folder; or one behind a prefix: "
        "sentence-transformers:, static:, openai: and others. A collection remembers a local one.",
    ),
]
Language = Annotated[
    str | None,
    Option("--language", metavar="NAME", help="The language of a new collection. Default: english"),
]
Mode = Annotated[str, Option("--mode", metavar="hybrid|vector|lexical", help="Which legs run.")]
MaxPerDocument = Annotated[
    int | None, Option("--max-per-document", metavar="N", help="The most hits from one document.")
]
Neighbours = Annotated[
    int, Option("--neighbours", metavar="N", help="Widen each hit by this many chunks on either side.")
]
Reranker = Annotated[
    str | None,
    Option("--reranker", metavar="NAME_OR_FOLDER", help="A cross-encoder that orders the candidates."),
]
EmbedderFile = Annotated[
    str | None, Option("--embedder-file", metavar="FILE", help="The weights, such as onnx/model.onnx.")
]
Pooling = Annotated[
    str | None, Option("--pooling", metavar="mean|cls", help="Default: as the model declares.")
]
QueryPrefix = Annotated[str | None, Option("--query-prefix", help="What the model wants before a query.")]
DocumentPrefix = Annotated[
    str | None, Option("--document-prefix", help="What the model wants before a passage.")
]
MaxTokens = Annotated[int | None, Option("--max-tokens", help="The model's limit, if its files give none.")]
Device = Annotated[str | None, Option("--device", metavar="cpu|cuda", help="Where the model runs.")]


def metadata_of(pairs: list[str], flag: str = "--meta") -> Metadata:
    """A repeated key makes a list, which holds only text."""
    return {
        key: _typed(texts[0]) if len(texts) == 1 else list(map(_as_text, texts))
        for key, texts in _grouped(flag, pairs).items()
    }


def where_of(pairs: list[str] | None, text: str | None) -> dict[str, Any]:
    """Joins both flags. A pair matches what `--meta` would store for it, alone or in a list."""
    for pair in pairs or []:
        _refuse_comparison(pair)
    plain = {
        key: [read(each) for each in texts for read in (_typed, _as_text)]
        for key, texts in _grouped("--where", pairs or []).items()
    }
    if text is None:
        return plain
    if not isinstance(tree := from_json("--where-json", text), dict):
        raise InvalidInputError(f"--where-json takes a JSON object, not {show(text)}")
    return both(plain, tree) if plain else tree


def names_of(flag: str, text: str) -> list[Any]:
    """Returns the principals in one use of a flag: a JSON list, or one name that can't be several."""
    if text.lstrip().startswith("["):
        return list(from_json(flag, text))
    if LOOKS_LIKE_SEVERAL.search(text):
        raise InvalidInputError(
            f'{flag} {show(text)} may be one principal or several; write a JSON list, such as ["a", "b"]'
        )
    return [text]


def all_names_of(flag: str, texts: list[str] | None) -> list[Any]:
    return [name for text in texts or [] for name in names_of(flag, text)]


def from_json(flag: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{flag} is {show(text)}, which is not JSON: {error}") from error


def _refuse_comparison(pair: str) -> None:
    """Read as a plain pair, `views>=3` would ask for the key `views>`, and silently match nothing."""
    if match := _COMPARISON.fullmatch(pair):
        key, sign, value = match.groups()
        tree = json.dumps({key: {_OPERATORS.get(sign.strip(), "$eq"): _typed(value)}}, ensure_ascii=False)
        raise InvalidInputError(f"--where takes KEY=VALUE, not {show(pair)}; use --where-json '{tree}'")


def _grouped(flag: str, pairs: list[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise InvalidInputError(f"{flag} takes KEY=VALUE, not {show(pair)}")
        grouped[key].append(value)
    return grouped


def _typed(text: str) -> Scalar:
    """A number or boolean only if JSON would write it just so: `007` and `1.10` would lose digits."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, str):
        return value
    fits = INT64_MIN <= value <= INT64_MAX if isinstance(value, int) else False
    is_scalar = fits or (isinstance(value, float) and math.isfinite(value))
    return value if is_scalar and json.dumps(value) == text else text


def _as_text(text: str) -> str:
    return value if isinstance(value := _typed(text), str) else text
