"""The name of a document's source, which the lexical index holds beside the title."""

import re
from urllib.parse import unquote

_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,7}(?:\.(?:txt|gz))?$")
_MAX_CHARACTERS = 255


def with_name(title: str, source: str) -> str:
    """Returns the title and, unless that says the same, the source's last part without its extension."""
    if not source:
        return title
    if "://" in source:
        source = unquote(source.partition("#")[0].partition("?")[0])
    file = source.replace("\\", "/").rstrip("/").rpartition("/")[2][:_MAX_CHARACTERS]
    name = _EXTENSION.sub("", file) or file
    return title if title.casefold() in (name.casefold(), file.casefold()) else f"{title}\n{name}"
