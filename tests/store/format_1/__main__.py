import shutil

import ragward as rw
from tests.store.format_1 import FOLDER, OPTIONS, SECTIONS, TRAVEL, HashEmbedder, section

shutil.rmtree(FOLDER, ignore_errors=True)
with rw.connect(FOLDER, embedder=HashEmbedder(), options=OPTIONS) as rag:
    with rw.context(tenant="acme"):
        sections = [rw.Document(f"s{n}", section(n), principals=[rw.TENANT]) for n in range(SECTIONS)]
        rag.index("kb", [*sections, rw.Document("gone", "rules gone", principals=[rw.TENANT])])
        rag.index("kb", [TRAVEL])
        rag.update("kb", ["s9"], principals=["role:legal"], metadata={"held": True}, access_sequence=12)
        rag.delete("kb", ["gone", "never"], sequence=8)
    with rw.context(tenant="globex"):
        rag.index("kb", [rw.Document("s0", "other rules", principals=[rw.TENANT])])
