import pytest

import ragward as rw
from ragward.files import Columns, read_documents


@pytest.fixture
def read(tmp_path):
    """Saves a file, and gives its documents and failures in order."""

    def read(name, data, encoding="utf-8", columns=None, principals=("given",), **options):
        (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        results, settings = [], {"columns": Columns(**columns or {}), "options": rw.Options(**options)}
        for document in read_documents(
            path, principals=principals, encoding=encoding, on_failure=results.append, **settings
        ):
            results.append(document)
        return results

    return read
