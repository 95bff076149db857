"""A local model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ragward.model.checks import check_name, show
from ragward.model.errors import EmbeddingError, RagError


def locate(model: str | os.PathLike[str]) -> str:
    """Returns a folder as an absolute path, and a hub name unchanged."""
    check_name("model", os.fspath(model) if isinstance(model, os.PathLike) else model)
    if isinstance(model, str) and not model.startswith(("/", ".", "~")) and not Path(model).is_dir():
        return model
    return str(Path(model).expanduser().absolute())


def fetch(model: str, name: str) -> Path | None:
    """Returns the path of one of the model's files, or None. It downloads only what the hub's cache lacks."""
    if Path(model).is_absolute():
        path = Path(model, name)
        return path if path.is_file() else None

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    cached = try_to_load_from_cache(model, name)
    if cached is not None:  # a path, or a marker that the model has no such file
        return Path(cached) if isinstance(cached, str) else None
    try:
        path = Path(hf_hub_download(model, name))
    except EntryNotFoundError:
        return None
    if name.endswith(".onnx"):
        fetch(model, f"{name}_data")
    return path


def first(model: str, names: tuple[str, ...], kind: str) -> tuple[str, Path]:
    """Returns the name and path of the first of these files that exists. `kind` is for the error."""
    for name in names:
        if path := fetch(model, name):
            return name, path
    wanted = " or ".join(map(show, names))
    if Path(model).is_absolute() and not Path(model).exists():
        raise EmbeddingError(
            f"The model's folder {show(model)} does not exist; if it moved, name its new path"
        )
    if Path(model).is_absolute():
        raise EmbeddingError(f"There is no {wanted} in {show(model)}; name the folder of {kind}")
    raise EmbeddingError(
        f"Could not get {wanted} of {show(model)} from the Hugging Face hub or its cache; check the name "
        f"and the connection, or pass a folder that holds {kind}",
        retryable=True,
    )


def read_json(model: str, name: str) -> Any:
    """Parses one of the model's files, or returns an empty dict if it has none of that name."""
    path = fetch(model, name)
    return json.loads(path.read_bytes()) if path else {}


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(checksums: list[str]) -> str:
    return hashlib.sha256("".join(checksums).encode()).hexdigest()[:24]


@contextmanager
def failing_to(action: str, model: str, kind: str) -> Iterator[None]:
    """Turns any error of a model's library into an `EmbeddingError` that names the action."""
    try:
        yield
    except RagError:
        raise
    except Exception as error:  # the libraries that run models have no narrower base class
        reason = str(error).strip().partition("\n")[0]
        raise EmbeddingError(
            f"Could not {action} the model {show(model)}: {reason}. Check the input, and that "
            f"this is a hub name or a folder with {kind}"
        ) from error
