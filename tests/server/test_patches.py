"""The routes that change many documents. `test_isolation` checks their scopes and tenants."""

import ragward as rw
from tests.server.support import refused, row, token


def test_patch_rename_and_delete_where(api):
    edit = {"holding": "role:manager", "set_metadata": {"year": 2020}}
    assert (
        api.call("patch", **edit, dry_run=True)
        == api.call("patch", **edit)
        == vars(rw.PatchReport(changed=1, ids=["pay"]))
    )
    assert api.call("rename_principal", old="role:manager", new="role:lead")["changed"] == 1
    assert api.found("pay", token(principals=["role:manager"])) == []
    assert api.found("pay", token(principals=["role:lead"])) == ["pay"]
    for where in (None, {}, {"$and": [{}]}):
        refused(api.post("delete_where", where=where), 422, "invalid_input")
    for dry_run, deleted in (True, 1), (False, 1), (False, 0):
        assert api.call("delete_where", where={"year": {"$lt": 2022}}, dry_run=dry_run) == {
            "deleted": deleted
        }


def test_a_failed_document_is_an_error_with_the_report(api):
    api.call("index", documents=[row("full", metadata={"k": "v" * 65_520})])
    error = refused(
        api.post("patch", holding=rw.TENANT, set_metadata={"more": "v" * 20}), 422, "invalid_input"
    )
    assert (error["report"]["ids"], [each["id"] for each in error["report"]["failures"]]) == (
        ["travel"],
        ["full"],
    )
