import struct
import uuid
from hashlib import sha256

from hypothesis import given
from hypothesis import strategies as st

from ragward.model.identity import chunk_id, framed


@given(st.text(), st.text(), st.text(), st.text(), st.integers(0, 2**31))
def test_a_chunk_id_is_the_documented_uuid(tenant, collection, document, version, index):
    fields = [field.encode() for field in (tenant, collection, document, version, str(index))]
    digest = bytearray(sha256(b"".join(struct.pack(">I", len(f)) + f for f in fields)).digest()[:16])
    digest[6] = digest[6] & 0x0F | 0x80
    digest[8] = digest[8] & 0x3F | 0x80
    assert chunk_id(framed(tenant, collection), document, version, index) == str(
        uuid.UUID(bytes=bytes(digest))
    )


def test_moving_a_character_between_fields_changes_the_id():
    ids = {
        chunk_id(framed("ab", "c"), "d", "1", 11),
        chunk_id(framed("a", "bc"), "d", "1", 11),
        chunk_id(framed("ab", ""), "cd", "1", 11),
        chunk_id(framed("ab", "c"), "d", "11", 1),
    }
    assert len(ids) == 4
