"""With the setting `audit`, every command records what it shows and changes."""

import json
import os
import pwd
from pathlib import Path

from tests.cli.conftest import write


def test_a_sync_and_the_other_commands_are_recorded(ragward, monkeypatch):
    monkeypatch.setenv("RAGWARD_AUDIT", "audit.jsonl")

    def recorded(line):
        assert ragward(line).status == 0
        events = list(map(json.loads, Path("audit.jsonl").read_text().splitlines()))
        Path("audit.jsonl").unlink()
        assert {each["subject"] for each in events} == {pwd.getpwuid(os.getuid()).pw_name}
        assert len({each["request_id"] for each in events} - {None}) == 1
        return sorted(
            " ".join(
                filter(None, [event["operation"], each["action"], Path(each["id"]).name, event["query"]])
            )
            for event in events
            for each in event["documents"]
        )

    assert recorded("index docs") == ["index written leave.txt", "index written travel.md"]
    assert recorded("search receipts --top-k 1") == ["search shown travel.md"]
    assert recorded("export kb.parquet") == [
        "export_parquet shown leave.txt",
        "export_parquet shown travel.md",
    ]
    assert [each.partition(" ")[2] for each in recorded("index docs/hr --principal hr")] == [
        "access leave.txt"
    ]
    Path("docs/hr/leave.txt").unlink()
    write("docs/hr/other.txt", "Something else.")
    assert recorded("index docs --prune") == ["index written other.txt", "sync deleted leave.txt"]
    assert "import_parquet written leave.txt" in recorded("import kb.parquet --collection copy")
    write("ragward.toml", "audit_queries = true")
    assert recorded("search receipts --top-k 1") == ["search shown travel.md receipts"]
    monkeypatch.setenv("RAGWARD_AUDIT_QUERIES", "false")
    assert recorded("search receipts --top-k 1") == ["search shown travel.md"]


def test_a_command_does_nothing_without_its_audit_file(ragward, monkeypatch):
    monkeypatch.setenv("RAGWARD_AUDIT", "absent/audit.jsonl")
    status, out, err = ragward("index docs")
    assert (status, out, "cannot open the audit file" in err) == (1, "", True)
    assert not Path(".ragward").exists()
    monkeypatch.setenv("RAGWARD_AUDIT_QUERIES", "maybe")
    assert ragward("index docs").status == 2
