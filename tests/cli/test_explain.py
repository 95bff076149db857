"""`ragward explain`."""


def test_it_takes_a_path_and_the_flags_of_search(ragward, folder):
    ragward("index docs --principal role:staff --meta year=2020")
    asked = "explain receipts docs/travel.md"
    assert ragward.json(f"{asked} --principal role:staff")["rank"] == 1
    assert ragward.json(f"{asked} --principal role:staff --where year=2021")["rule"] == "where"
    assert ragward.json(f"{asked} --principal role:staff --id docs/hr/leave.txt")["rule"] == "ids"
    assert ragward.json("explain receipts unknown")["reason"] == "missing"
    status, out, _ = ragward(asked)
    assert (status, out.splitlines()[0]) == (0, "The caller holds none of its principals, ['role:staff'].")
    assert str(folder / "docs/travel.md") in out
    assert ragward(f"{asked} --collection other").status == 2
