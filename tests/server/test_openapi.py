"""Schemathesis against our own description. RAGWARD_TEST_EFFORT=100 makes a long run."""

import pytest
import schemathesis
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from ragward.server import create_app, openapi
from tests.server.support import ADMIN, READ, WRITE, bearer, token
from tests.service.support import EFFORT

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
PATHS = openapi.document()["paths"]


@pytest.fixture(autouse=True)
def no_traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_the_description_is_valid_and_has_every_versioned_route(api, rag):
    described = api.http.get("/openapi.json").json()
    schemathesis.openapi.from_dict(described).validate()
    routes = {each.path for each in create_app(rag, ["kb"], dev=True).routes if each.path.startswith("/v1")}
    assert routes - described["paths"].keys() == {"/v1/collections/{collection}/mcp"}  # has its own protocol


@pytest.mark.parametrize("path", PATHS)
def test_generated_requests_get_described_answers_and_no_5xx(api, path):
    (method,) = PATHS[path]
    operation = schemathesis.openapi.from_dict(api.http.get("/openapi.json").json())[path][method]
    known = {"path_parameters": {"collection": "kb"}} if "{collection}" in path else {}
    headers, statuses = bearer(token(scope=f"{READ} {WRITE} {ADMIN}")), set()

    def send(case):
        statuses.add(case.call_and_validate(api.url, headers=headers, checks=CHECKS).status_code)

    for mode in schemathesis.GenerationMode if method == "post" else [schemathesis.GenerationMode.POSITIVE]:
        cases = operation.as_strategy(generation_mode=mode, **known)
        settings(max_examples=round(25 * EFFORT))(given(cases)(send))()
    if path.endswith("/upload"):  # no generated name has a reader's suffix
        form = {"file": b"text", "document": {"principals": ["a"], "name": "a.txt"}}
        send(operation.Case(body=form, media_type="multipart/form-data", **known))
    if statuses.isdisjoint({200, 404}):  # the description cannot say which filters are valid, so few are
        settings(max_examples=400)(given(operation.as_strategy(**known))(send))()
    assert statuses & {200, 404}, "no request reached the store"
