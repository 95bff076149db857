"""Uploading a file, and asking for a part of it."""

import pytest

import ragward as rw
from tests.embedders.needs import need
from tests.server.support import READ, form, refused, row, token

ALL = {"principals": [rw.TENANT]}


def upload(api, *args, **kwargs):
    return api.send("upload", *form(*args, **kwargs))


def test_a_pdf_is_cited_and_read_by_its_pages(api):
    need("pypdfium2")
    from tests.files.pdfs import document, line

    data = document(line(72, 700, "Hotels cost ninety."), line(72, 700, "Trains are free."), title="Rates")
    report = upload(api, "tarifs été.PDF", data, ALL | {"metadata": {"year": 2026}}).json()
    assert (report["id"], report["indexed"], report["warnings"]) == ("tarifs été.PDF", 1, [])
    (hit,) = api.call("search", query="trains", where={"year": 2026})["hits"]
    assert (hit["title"], hit["citation"]) == ("Rates", "tarifs été.PDF, pages 1-2")
    page = api.call("get", id=report["id"], page=2)
    assert (page["text"].strip(), page["citation"]) == ("Trains are free.", "tarifs été.PDF, page 2")
    assert api.call("get", id=report["id"], start=0, end=6)["text"] == "Hotels"
    refused(api.post("get", id=report["id"], page=3), 422, "invalid_input")
    refused(api.post("get", id="pay", start=10**6), 404, "document_not_found")
    assert upload(api, "tarifs été.PDF", data, ALL | {"metadata": {"year": 2026}}).json()["unchanged"] == 1
    error = refused(upload(api, "broken.pdf", data[:40]), 422, "invalid_input")
    assert error["message"].startswith("cannot read 'broken.pdf': ")


def test_the_stated_fields_win_over_the_files_own(api):
    fields = {"principals": ["role:hr"], "id": "n", "name": "notes.txt", "encoding": "cp1252", "deny": ["x"]}
    assert upload(api, "blob", "Café".encode("cp1252"), fields).json()["id"] == "n"
    stored = api.call("get", token(principals=["role:hr"]), id="n")
    assert [stored[key] for key in ("content", "title", "source", "deny")] == [
        "Café",
        "notes",
        "notes.txt",
        ["x"],
    ]
    refused(api.post("get", id="n"), 404, "document_not_found")


@pytest.mark.parametrize(
    ("arguments", "more", "message"),
    [
        (("a.exe", b"MZ"), {}, ".docx"),
        (("a.csv", b"a,b"), {}, "a table"),
        (("a.txt", b"caf\xe9"), {}, "not UTF-8"),
        (("a.txt", b"caf\xe9"), {}, "with the field `encoding`"),
        (("a.txt", b"text", {}), {}, "principals"),
        (("a.txt", b"text", {"principals": "hr"}), {}, "principals"),
        (("a.txt", b"text", ALL | {"content": "other"}), {}, "content"),
        (("a.txt", b"text", ALL | {"encoding": "rot13"}), {}, "not a text encoding"),
        ((None, b"text"), {}, "filename"),
        (("a.txt", b"text"), {"document": None}, "two parts"),
        (("a.txt", b"text"), {"tenant": (None, "globex")}, "two parts"),
    ],
)
def test_a_faulty_upload_writes_nothing(api, arguments, more, message):
    assert message in refused(upload(api, *arguments, **more), 422, "invalid_input")["message"]
    assert len(api.call("documents")["documents"]) == 2


def test_a_form_must_be_whole_and_within_the_limits(serve):
    api = serve(limits={"max_upload_bytes": 5000, "max_body_bytes": 500})
    body, kind = form("a.txt", b"text")
    for broken in (body[:-10], kind), (b"junk", kind), (body, "multipart/form-data"):
        refused(api.send("upload", *broken), 422, "invalid_input")
    refused(api.send("upload", body, "application/json"), 415, "unsupported_media_type")
    refused(api.send("upload", body, kind, token(scope=READ)), 403, "forbidden")
    refused(upload(api, "a.txt", b"x" * 5000), 413, "too_large")
    refused(upload(api, "a.txt", b"x", ALL | {"title": "t" * 500}), 413, "too_large")
    assert len(api.call("documents")["documents"]) == 2


def test_the_headers_of_a_part_are_bounded(api):
    body, kind = form("a.txt", b"text")
    for headers in b"A: b\r\n" * 10_000, b"A: " + b"b" * 100_000 + b"\r\n":
        padded = body.replace(b"Content-Disposition", headers + b"Content-Disposition", 1)
        refused(api.send("upload", padded, kind), 422, "invalid_input")


def test_a_null_place_asks_for_the_whole_document(api):
    assert api.call("get", id="travel", page=None, start=None) == api.call("get", id="travel")


def test_a_request_gives_a_new_collection_its_language(serve, rag):
    api = serve(collections=["kb", "de", "fr"])
    api.call("/v1/collections/de/index?language=german&on_error=collect", documents=[row("a", "Häuser")])
    assert api.call("/v1/collections/de/search", query="Haus", mode="lexical")["hits"]
    assert api.send("/v1/collections/fr/upload?language=french", *form("a.md", b"chevaux")).is_success
    assert rag.tenant("acme").language("fr") == "french"
    for query in "language=german", "language=klingon", "language=english&language=english", "tenant=b":
        refused(api.post(f"index?{query}", documents=[]), 422, "invalid_input")
    refused(api.post("search?language=english", query="claim"), 422, "invalid_input")


def test_a_request_may_lower_the_budget_of_its_context(api):
    whole = api.call("search", query="claim")
    cut = api.call("search", query="claim", max_context_characters=len(whole["context"]) - 5)
    assert (cut["truncated"], cut["hits"]) == (True, whole["hits"])
    assert len(cut["context"]) <= len(whole["context"]) - 5
    refused(api.post("search", query="claim", max_context_characters=10**6), 422, "invalid_input")
