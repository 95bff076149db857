"""What the manual says of access, in the plainest Python. It shares no code with the stores."""

from collections.abc import Collection

from ragward.model.document import Document


def may_read(document: Document, held: Collection[str]) -> bool:
    def holds_one(names: Collection[str]) -> bool:
        return any(name in held for name in names)

    denied = document.deny or []
    is_denied = holds_one(denied) or "ragward:anyone" in denied
    return holds_one(document.principals) and all(map(holds_one, document.require or [])) and not is_denied
