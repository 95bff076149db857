"""Every reply has an id of its own, which the log repeats."""

import logging
import re

from tests.server.support import answer, refused


def test_every_kind_of_reply_has_its_own_id_and_a_line_in_the_log(serve, caplog):
    caplog.set_level(logging.INFO, "ragward.server.access")
    api, local = serve(), serve(dev=True)
    replies = [
        api.post("search", query="claim"),
        api.send("search", '{"query": "claim"}', headers={"x-request-id": "mine"}),
        api.post("search", None, query="claim"),
        api.post("mcp", jsonrpc="2.0", id=1, method="ping"),
        api.post("/v1/collections/private-name/search", query="claim"),
        *map(api.http.get, ["/healthz", "/private-path", "/v1/search", "/inspector", "/"]),
        local.http.get("/healthz", headers={"via": "proxy"}),
    ]
    with api.connect() as connection:
        connection.sendall(b"not HTTP\r\n\r\n")
        replies.append(answer(connection))
    assert {each.status_code for each in replies} >= {200, 307, 400, 401, 403, 404, 405}
    ids = [each.headers["x-request-id"] for each in replies]
    assert len({id for id in ids if re.fullmatch("[0-9a-f]{32}", id)}) == len(replies)
    for id, reply in zip(ids, replies, strict=True):
        assert re.search(rf"request {id}: \S+ {reply.status_code}", caplog.text)
    assert f"request {ids[0]}: search 200" in caplog.text
    assert re.search(rf"request {ids[8]}: /?inspector 200", caplog.text)
    assert "private" not in caplog.text


def test_a_failure_is_logged_with_the_id_of_its_reply(api, model, caplog):
    model.fault = RuntimeError("broken")
    reply = api.post("search", query="fail")
    refused(reply, 500, "embedding_error")
    assert caplog.messages[-1].endswith(f"(request {reply.headers['x-request-id']})")
