"""Which pages may call the MCP route, how a client finds its way to a token, and filters in a call."""

import asyncio
import json
import re
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from fastapi import FastAPI
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata

import ragward as rw
from ragward.server import McpOptions, Tokens, create_app
from tests.server import test_command
from tests.server.providers import Cognito, Entra
from tests.server.support import READ, SECRET, WRITE, hosted, refused, row, token

folder, ragward, apps = test_command.folder, test_command.ragward, test_command.apps

LIST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
ROUTE, WELL_KNOWN = "/v1/collections/kb/mcp", "/.well-known/oauth-protected-resource"
PUBLIC = "https://search.example.com/rag"
DATED = [row(f"y{year}", f"Budget of {year}.", metadata={"year": year}) for year in (2023, 2024, 2025)]


def list_tools(api, held=None, **headers):
    return api.send("mcp", LIST, held=held, headers={"accept": "application/json", **headers})


def challenge(response):
    scheme, _, parameters = response.headers["www-authenticate"].partition(" ")
    assert scheme == "Bearer"
    return dict(re.findall(r'(\w+)="(.*?)"', parameters))


def years(result):
    assert not result.is_error, result.content
    return sorted(map(int, re.findall(r"Budget of (\d+)", result.content[0].text)))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_where_narrows_the_search_and_never_widens_it(api, mode):
    hidden = row("secret", "Budget of 2026.", ["role:manager"], metadata={"year": 2026})
    api.call("index", documents=[*DATED, hidden])
    for where, expected in [
        ({"year": 2024}, [2024]),
        ({"year": {"$gte": 2024}}, [2024, 2025]),
        ({"year": 2026}, []),
        (None, [2023, 2024, 2025]),
    ]:
        assert years(api.tool("search", token(), mode, query="budget", where=where)) == expected
    for where, named in ({"year": {"$near": 1}}, "$near"), ("year=2024", "where"), ([], "where"):
        result = api.tool("search", token(), mode, query="budget", where=where)
        assert (result.is_error, named in result.content[0].text) == (True, True)


def test_filter_keys_are_offered_to_the_model_and_no_others_pass(serve, api):
    assert "where" not in list_tools(api, token()).json()["result"]["tools"][0]["inputSchema"]["properties"]
    api = serve(mcp=McpOptions(filter_keys={"year": int}))
    api.call("index", documents=DATED)
    assert '"year"' in list_tools(api, token()).text
    assert years(api.tool("search", query="budget", where={"year": [2023, 2025]})) == [2023, 2025]
    assert api.tool("search", query="budget", where={"month": 5}).is_error


def test_the_tools_search_as_the_operator_says(serve, rag):
    class Shortest:
        def score(self, query, texts):
            return [-len(text) for text in texts]

    def found(query, **options):
        api = serve(collections=["kb", "help"], reranker=Shortest(), mcp=McpOptions(**options))
        return re.findall(r'">\n([^<]*)\n</passage>', api.tool("search", query=query).content[0].text)

    long = "\n\n".join(f"Part {at}. {'Okapi. ' * (at in (1, 5))}{'Filler words. ' * 60}" for at in range(7))
    for name, id, content in ("kb", "long", long), ("kb", "short", "Travel."), ("help", "tip", "Claim."):
        rag.tenant("acme").index(name, [rw.Document(id, content, principals=[rw.TENANT])])
    assert found("travel claim", mode="lexical") == ["Travel.", "A travel claim needs a receipt."]
    assert found("travel claim", with_collections=["help", "kb"])[:2] == ["Claim.", "Travel."]
    [narrow] = found("okapi", mode="lexical", max_per_document=1)
    [wide] = found("okapi", mode="lexical", max_per_document=1, neighbours=1)
    assert (narrow in wide, len(wide) > len(narrow)) == (True, True)
    with pytest.raises(rw.InvalidInputError, match="'unserved' must be served"):
        found("okapi", with_collections=["unserved"])


def test_an_origin_must_be_listed_or_the_public_one(serve, api):
    assert list_tools(api, token()).is_success
    rebound = {"origin": "http://other.example.com", "host": "other.example.com"}
    refused(list_tools(api, token(), **rebound), 403, "forbidden_origin")

    api = serve(mcp=McpOptions(public_url=PUBLIC, origins=["HTTPS://Chat.example.com:443", "app://editor"]))
    for origin in "https://search.example.com", "https://chat.example.com", "app://editor":
        assert list_tools(api, token(), origin=origin).is_success
    near = [
        "http://chat.example.com",
        "https://chat.example.com:8443",
        "https://chat.example.com.example.org",
    ]
    for origin in *near, "null", "":
        for held in token(), None:
            refused(list_tools(api, held, origin=origin), 403, "forbidden_origin")


def test_a_refusal_points_to_metadata_that_names_the_issuer(serve):
    with Cognito() as cognito:
        api = serve(tokens=cognito.tokens())
        directions = {"resource_metadata": api.url + WELL_KNOWN + ROUTE, "scope": "ragward/read"}
        for held, status, error in [
            (None, 401, {}),
            (cognito.user("acme", "ada", exp=1), 401, {"error": "invalid_token"}),
            (cognito.app("acme", "write"), 403, {"error": "insufficient_scope"}),
        ]:
            response = list_tools(api, held)
            assert (response.status_code, challenge(response)) == (status, directions | error)
    assert api.http.get(directions["resource_metadata"]).json() == {
        "resource": api.url + ROUTE,
        "authorization_servers": cognito.issuers,
        "scopes_supported": ["ragward/read"],
        "bearer_methods_supported": ["header"],
    }


def test_the_metadata_names_no_customers_and_does_not_tell_what_is_served(serve):
    with Entra("acme", "borealis") as entra:
        api = serve(tokens=entra.tokens())
    assert "authorization_servers" not in api.http.get(WELL_KNOWN + ROUTE).json()
    described = api.http.get(f'{WELL_KNOWN}/v1/collections/部 "/mcp').json()
    assert described["resource"] == f"{api.url}/v1/collections/%E9%83%A8%20%22/mcp"
    refused(list_tools(api, host='a", scope="b'), 400, "bad_request")


def test_a_mounted_app_points_below_its_prefix(rag):
    outer = FastAPI()
    outer.mount("/rag", create_app(rag, ["kb"], tokens=Tokens(secret=SECRET)))
    with hosted(outer) as api:
        address = challenge(api.send(f"/rag{ROUTE}", LIST, held=None))["resource_metadata"]
        assert api.http.get(address).json()["resource"] == f"{api.url}/rag{ROUTE}"


def test_a_token_for_the_routes_public_url_opens_that_route_alone(serve, api):
    held = token(aud=PUBLIC + ROUTE)
    for each in held, token(aud=api.url + ROUTE):
        refused(list_tools(api, each), 401, "invalid_token")

    api = serve(collections=["kb", "other"], mcp=McpOptions(public_url=f"{PUBLIC}/"))
    assert list_tools(api, held).is_success
    assert list_tools(api, token()).is_success
    refused(api.post("search", held, query="claim"), 401, "invalid_token")
    refused(api.send("/v1/collections/other/mcp", LIST, held=held), 401, "invalid_token")


def test_in_development_there_is_no_metadata_and_its_own_page_may_call(serve):
    api = serve(dev=True)
    refused(api.http.get(WELL_KNOWN + ROUTE), 404, "not_found")
    assert list_tools(api, origin=api.url).is_success
    refused(list_tools(api, token(scope=WRITE)), 403, "forbidden")


def test_the_official_client_finds_where_to_sign_in(rag):
    """Both servers run in process, and the flow ends where it would open a browser."""
    login, public, opened = FastAPI(), "https://search.example.com", []
    issuer = "https://login.example.com"
    endpoints = {"authorization_endpoint": f"{issuer}/authorize", "token_endpoint": f"{issuer}/token"}
    described = {"issuer": issuer, "code_challenge_methods_supported": ["S256"], **endpoints}
    login.get("/.well-known/oauth-authorization-server")(lambda: described)
    tokens = Tokens(secret=SECRET, issuer=issuer)
    app = create_app(rag, ["kb"], tokens=tokens, mcp=McpOptions(public_url=public))
    callback = ["http://localhost/callback"]

    class Storage:
        async def get_tokens(self):
            return None

        async def get_client_info(self):
            return OAuthClientInformationFull(client_id="editor", redirect_uris=callback)

    async def open_browser(url):
        opened.append(url)
        raise InterruptedError

    async def call():
        client = OAuthClientMetadata(redirect_uris=callback)
        auth = OAuthClientProvider(public + ROUTE, client, Storage(), open_browser, open_browser)
        mounts = {issuer: httpx2.ASGITransport(login)}
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), mounts=mounts, auth=auth, trust_env=False
        ) as http:
            await http.post(public + ROUTE, content=LIST)

    with pytest.raises(InterruptedError):
        asyncio.run(call())
    asked = parse_qs(urlsplit(opened[0]).query)
    assert opened[0].startswith(f"{issuer}/authorize?")
    assert (asked["resource"], asked["scope"]) == ([public + ROUTE], [READ])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"public_url": "http://search.example.com"}, "public URL must be"),
        ({"public_url": f"{PUBLIC}?a=b"}, "public URL must be"),
        ({"authorization_servers": ["login"]}, "authorization server must be"),
        ({"origins": "https://chat.example.com"}, "must be a list"),
        ({"origins": ["https://chat.example.com/"]}, "an origin must look like"),
        ({"origins": ["*"]}, "an origin must look like"),
        ({"scopes": ['a"b']}, "no space or quote"),
    ],
)
def test_faulty_options_are_named(options, named):
    with pytest.raises(rw.InvalidInputError, match=named):
        McpOptions(**options)


def test_the_flags_of_serve(ragward, apps, monkeypatch):
    monkeypatch.setenv("RAGWARD_JWT_SECRET", SECRET)
    flags = f"""--public-url {PUBLIC} --mcp-origin app://editor --mcp-scope api://search/Search
        --mcp-scope openid --mcp-authorization-server https://login.example.com/ --mcp-filter-key year"""
    for faulty, named in [
        ("--mcp-setting top_k=1", "takes mode"),
        ("--mcp-setting neighbours=-1", "neighbours must"),
        ("--mcp-with other", "must be served"),
    ]:
        assert named in ragward(f"serve --port 0 --collection kb {faulty}").err
    assert ragward(f"serve --port 0 --collection kb {flags}").status == 0
    with hosted(*apps) as api:
        assert '"year"' in list_tools(api, token(), origin="app://editor").text
        assert challenge(list_tools(api)) == {
            "resource_metadata": PUBLIC + WELL_KNOWN + ROUTE,
            "scope": "api://search/Search openid",
        }
        described = api.http.get(WELL_KNOWN + ROUTE).json()
        assert described["authorization_servers"] == ["https://login.example.com/"]
