"""Takes a file out of a form, reads it as a sync would, and indexes it as one document."""

from io import BufferedReader, BytesIO
from math import inf
from typing import Any, NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from ragward.files.decoding import check_encoding
from ragward.files.extracted import Extracted, suffix_of
from ragward.files.kinds import table_kind
from ragward.files.readers import Readers
from ragward.files.versions import Reading
from ragward.model.access import check_principals
from ragward.model.checks import check_name, show
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.server import schemas
from ragward.server.errors import invalid, plain_report, too_large
from ragward.server.operations import Call, Operation
from ragward.server.tokens import WRITE

FORM = "multipart/form-data"

_PARTS = (b"file", b"document")
_EXPECTED = "the form must have two parts: `file`, and `document`, which is JSON with its `principals`"
_IN_MEMORY = {"MAX_MEMORY_FILE_SIZE": inf}  # no tenant's bytes go to a temporary file
_parse_document = schemas.Parser(schemas.UploadBody)


class Form(NamedTuple):
    name: str
    data: bytes
    fields: dict[str, Any]


def read_form(body: BufferedReader, content_type: bytes, max_fields_bytes: int) -> Form:
    """Refuses a form that is cut short, or has any part but the two."""
    parts: dict[bytes, tuple[bytes | None, bytes]] = {}
    is_whole = False

    def keep(part: Field | File) -> None:
        if part.field_name not in _PARTS or part.field_name in parts:
            raise invalid(_EXPECTED)
        if isinstance(part, Field):
            parts[part.field_name] = None, part.value or b""
        elif isinstance(buffer := part.file_object, BytesIO):
            parts[part.field_name] = part.file_name, buffer.getvalue()

    def end() -> None:
        nonlocal is_whole
        is_whole = True

    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise invalid("the Content-Type names no boundary")
    try:
        parser = FormParser(FORM, keep, keep, end, boundary, config=_IN_MEMORY)
        while piece := body.read1():
            parser.write(piece)
    except FormParserError as error:
        raise invalid(f"the body is not a valid form: {show(str(error))}") from None
    if not is_whole or len(parts) < len(_PARTS):
        raise invalid(_EXPECTED if is_whole else "the form ends before its last boundary")
    (filename, data), (_, document) = (parts[name] for name in _PARTS)
    if len(document) > max_fields_bytes:
        raise too_large("the part `document`", max_fields_bytes, "send less metadata")
    fields: dict[str, Any] = dict(_parse_document(document, "the part `document`"))
    name = fields.pop("name") if "name" in fields else _decoded(filename)
    return Form(check_name("the file's name", name), data, fields)


def upload(call: Call, form: Form) -> object:
    """Reads one file, with the reader of its name's suffix, and writes it whole as one document."""
    name, data, fields = form
    # Both come before the slow step.
    check_principals(fields["principals"], call.rag.options.max_principals)
    encoding = check_encoding(fields.pop("encoding", "utf-8"))
    try:
        found = _read(call.readers, name, data, encoding)
    except InvalidInputError as error:
        raise invalid(f"cannot read {show(name)}: {_in_our_terms(str(error))}") from None
    stem = name.rpartition("/")[2][: -len(suffix_of(name))]
    own: dict[str, Any] = {"id": name, "source": name, "title": found.title or stem}
    fields["metadata"] = {**found.metadata, **fields.get("metadata", {})}
    document = Document(content=found.text, pages=found.pages, locations=found.locations, **own | fields)
    report = call.rag.index(call.collection, [document], **call.parameters)
    return plain_report(report) | {"id": document.id, "warnings": list(found.warnings)}


def _read(readers: Readers, name: str, data: bytes, encoding: str) -> Extracted:
    if suffix_of(name) not in readers.by_suffix:
        if table_kind(name):
            raise InvalidInputError("it is a table of many documents; send them to `index`")
        raise InvalidInputError(
            f"no reader takes its suffix; send one of {' '.join(sorted(readers.by_suffix))}"
        )
    readers.check_size(len(data))
    return readers.read(name, data, Reading(encoding, readers.ocr))


def _in_our_terms(message: str) -> str:
    """The readers' advice names the flags of `ragward index`."""
    return message.replace("--encoding", "the field `encoding`").replace("--ocr", "the server's --ocr")


def _decoded(filename: bytes | None) -> str:
    try:
        if filename:
            return filename.decode()
    except UnicodeDecodeError:
        pass
    raise invalid("give the part `file` a filename in UTF-8, or `document` a `name`")


UPLOAD = Operation(upload, (WRITE,), "index calls", schemas.UploadBody, schemas.UploadReport, ("language",))
