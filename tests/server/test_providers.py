"""The tokens of Entra ID, Cognito and Keycloak, with the manual's recipes, and the settings behind those."""

import re
import shlex

import pytest

import ragward as rw
from ragward.server import Tokens
from ragward.server.errors import Refusal
from tests.server import test_command
from tests.server.providers import MANUAL, Cognito, Entra, Keycloak
from tests.server.support import ADMIN, READ, SECRET, WRITE, hosted, refused, row, token

folder, ragward, apps = test_command.folder, test_command.ragward, test_command.apps


def refusal(tokens, held):
    with pytest.raises(Refusal) as caught:
        tokens.verify(held)
    assert caught.value.status == 401
    return str(caught.value)


def caller(settings, **stated):
    return Tokens(secret=SECRET, **settings).verify(token(**stated))


@pytest.mark.parametrize(("kind", "hr"), [(Entra, "group:hr"), (Cognito, "group:hr"), (Keycloak, "role:hr")])
def test_each_recipe_serves_its_users_and_apps(ragward, apps, kind, hr):
    with kind("acme", "borealis") as provider:
        assert ragward(f"serve --port 0 --collection kb {shlex.join(provider.flags())}").status == 0
        ada, bob = provider.user("acme", "ada", ["hr"]), provider.user("acme", "bob")
        indexer = provider.app("acme", "write")
        documents = [row("all"), row("hr", principals=[hr]), row("bob", principals=["user:bob"])]
        with hosted(*apps) as api:
            api.call("index", indexer, documents=[*documents, row("not hr", deny=[hr])])
            assert sorted(api.found("text", ada, distinct=False)) == ["all", "hr"]
            assert sorted(api.found("text", bob, distinct=False)) == ["all", "bob", "not hr"]
            assert api.found("text", provider.user("borealis", "ada", ["hr"])) == []
            refused(api.post("delete", ada, ids=["all"]), 403, "forbidden")
            lacking = refused(api.post("search", indexer, query="text"), 403, "forbidden")
            assert lacking["message"].endswith(f"the scope {provider.settings()['scope_names']['read']}")
            from_flags = apps[0].state.service.tokens

        for tokens in from_flags, provider.tokens():
            user, app = tokens.verify(ada), tokens.verify(provider.app("acme", "write", "admin"))
            assert (user[:3], user.subject) == (("acme", [rw.TENANT, "user:ada", hr], {READ}), "ada")
            assert (app[:3], app.subject) == (("acme", [], {WRITE, ADMIN}), "indexer")


def test_entra_refuses_a_user_whose_groups_were_left_out():
    with Entra() as entra:
        groups, tokens = [f"g{number}" for number in range(201)], entra.tokens()
        assert len(tokens.verify(entra.user("acme", "ada", groups[:200])).principals) == 202
        as_roles = entra.tokens(principals_from={"oid": "", "roles": ""}, optional_claims="roles")
        one_claim = entra.tokens(principals_from=None, optional_claims=None, principals_claim="groups")
        for held in entra.user("acme", "ada", groups), entra.user("acme", "ada", hasgroups=True):
            for each in tokens, as_roles, one_claim:
                assert "too many groups" in refusal(each, held)

        by_user = entra.tokens(principals_from={"oid": "user:"}, optional_claims=None)
        assert by_user.verify(entra.user("acme", "ada", groups)).principals == [rw.TENANT, "user:ada"]


def test_entra_refuses_other_directories_and_applications():
    with Entra() as entra:
        tokens = entra.tokens()
        assert "another issuer" in refusal(tokens, entra.user("stranger", "ada"))
        assert "another audience" in refusal(tokens, entra.user("acme", "ada", aud="CALLER_CLIENT_ID"))
        assert "'oid'" in refusal(tokens, entra.app("acme", "write", oid=None))
        assert tokens.verify(entra.user("acme", "ada", roles=["Administer"])).scopes == {READ, ADMIN}
        assert (
            tokens.verify(entra.user("acme", "ada", scp=f"Search.All {READ}", scope="Index")).scopes == set()
        )


def test_cognito_needs_a_listed_client_and_never_another_audience():
    with Cognito() as cognito:
        tokens = cognito.tokens()
        for client in "OTHER_CLIENT_ID", None, ["WEB_CLIENT_ID"], "WEB":
            assert "'client_id'" in refusal(tokens, cognito.user("acme", "ada", client_id=client))
        id_token = cognito.user(
            "acme", "ada", aud="WEB_CLIENT_ID", token_use="id", client_id=None, scope=None
        )
        for held in id_token, *(cognito.user("acme", "ada", aud=each) for each in ("billing", [], "")):
            assert "another audience" in refusal(tokens, held)
        assert tokens.verify(cognito.user("acme", "ada", aud="ragward")).tenant == "acme"
        assert "lacks the claim 'aud'" in refusal(cognito.tokens(client_id=None), cognito.user("acme", "ada"))


def test_keycloak_needs_one_organization_and_the_roles_of_this_client():
    with Keycloak() as keycloak:
        tokens = keycloak.tokens()
        for stated in None, [], ["acme", "borealis"], {"acme": {"id": "1"}}:
            assert "'organization'" in refusal(tokens, keycloak.user("acme", "ada", organization=stated))
        elsewhere = {"resource_access": {"billing": {"roles": ["admin"]}}, "scope": "admin"}
        assert tokens.verify(keycloak.user("acme", "ada", ["admin"], **elsewhere)).scopes == set()


def test_a_path_finds_nested_claims_whose_names_hold_dots():
    stated = {"https://example.com/app": {"org": {"id": "borealis"}, "a.b": ["x", "y"]}, "mail": "a b,c"}
    settings = {
        "tenant_claim": "https://example.com/app.org.id",
        "principals_from": {"https://example.com/app.a.b": "", "mail": "mail:"},
    }
    assert caller(settings, **stated)[:2] == ("borealis", ["x", "y", "mail:a b,c"])


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        ({"sub": None}, "lacks the claim 'sub'"),
        ({"org": {"groups": {"hr": True}}}, "must be a list"),
        ({"org": {"groups": ["hr", 7]}}, "must be a string"),
        ({"org": {"groups": [""]}}, "must not be blank"),
        ({"org": [{"groups": ["hr"]}]}, "'org' must be an object"),
        ({"_claim_names": {"org": "src1"}}, "left out"),
        ({"_claim_names": {"org.groups": "src1"}, "org": {"groups": ["some"]}}, "left out"),
    ],
)
def test_a_reader_never_gets_only_some_of_its_principals(stated, named):
    settings = {"principals_from": {"sub": "user:", "org.groups": "group:"}, "optional_claims": "org.groups"}
    assert caller(settings, sub="ada").principals == ["user:ada"]
    with pytest.raises(Refusal, match=named):
        caller(settings, **{"sub": "ada"} | stated)


def test_a_scope_with_new_names_loses_its_own_and_the_others_keep_theirs():
    settings = {"scope_names": {"write": ["a/write", "Index"]}}
    assert caller(settings, scope=f"{READ} {WRITE}").scopes == {READ}
    assert caller(settings, scope="a/write").scopes == caller(settings, scope=["Index"]).scopes == {WRITE}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"principals_from": {}}, "must map claims"),
        ({"principals_from": ["groups"]}, "must map claims"),
        ({"principals_from": {"groups": None}}, "prefix"),
        ({"principals_from": {"groups": ""}, "principals_claim": "roles"}, "not both"),
        ({"principals_from": {"groups": ""}, "optional_claims": "group"}, "'group' is not one"),
        ({"implied_principals": rw.NOBODY}, "NOBODY"),
        ({"scope_names": {"owner": "x"}}, "owner"),
        ({"scope_names": {"read": []}}, "at least one"),
        ({"scope_names": "read"}, "must map permissions"),
        ({"scope_claims": [" "]}, "blank"),
        ({"client_id": 7}, "client_id"),
    ],
)
def test_faulty_settings_are_named(settings, named):
    with pytest.raises(rw.InvalidInputError, match=named):
        Tokens(secret=SECRET, **settings)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--principals-from groups", "CLAIM=PREFIX"),
        ("--principals-from groups=a: --principals-from groups=b:", "two prefixes"),
        ("--scope-name Search", "read=NAME"),
        ("--jwks-max-age 5", "jwks_max_age"),
    ],
)
def test_faulty_flags_are_named(ragward, apps, flags, named):
    ending = ragward(f"serve --port 0 --jwks-url http://127.0.0.1/keys --jwt-issuer us {flags}")
    assert (ending.status, apps, named in ending.err) == (2, [], True)


def test_variables_set_what_flags_do(ragward, apps, monkeypatch):
    monkeypatch.setenv("RAGWARD_JWT_SECRET", SECRET)
    monkeypatch.setenv("RAGWARD_PRINCIPALS_FROM", "sub=CN= groups=")
    monkeypatch.setenv("RAGWARD_SCOPE_NAME", "read=a read=b")
    assert ragward("serve --port 0").status == 0
    held = token(scope="a", sub="ada", groups=["hr"])
    assert apps[0].state.service.tokens.verify(held).principals == ["CN=ada", "hr"]


def test_the_manuals_python_runs():
    names = {}
    exec(re.search("```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], names)
    assert names["tokens"].scope_names[WRITE] == ["search/write", "Index"]
