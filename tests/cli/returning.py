"""A folder with a restricted part, for the tests of content that leaves its path."""

from pathlib import Path

from tests.cli.conftest import move, write

STAFF, HR = ["staff"], ["hr"]
NIGHTLY = "index docs --principal staff --prune"
REVIEW = "Ann's review: she missed both targets in spring, and her bonus is withheld until the board has met."
CHINESE = "安的考核：春季两项目标均未完成，奖金暂缓发放，等待董事会决定，调岗另议，请勿外传，下月复核。"
ADVICE = (
    "Counsel advises that the former director's claim is likely to succeed, and we should settle at once."
)
STUB = "# Notes\n\nTODO\n"
TEMPLATE = "".join(
    f"Section {n} of the form asks who attended item{n} and what was agreed. " for n in range(12)
)
PAY = "id,content\n1,Ann earns 90\n2,Bob earns 80\n3,Cy earns 70\n"


def grant(ragward):
    write("docs/hr/review.md", REVIEW)
    ragward("index docs/hr --principal hr")
    ragward(NIGHTLY)


def access(ragward):
    documents = ragward.json("list")["documents"]
    return {each["id"].removeprefix(f"{Path.cwd()}/"): each["principals"] for each in documents}


def refusal(ragward, line=NIGHTLY):
    (failure,) = ragward.json(line, status=1)["failures"]
    assert "by name with --principal" in failure["error"]
    return failure["error"]


def prune(ragward, path):
    move(path, "away")
    assert ragward.json(NIGHTLY)["pruned"]
