"""Runs the code of a page in docs/."""

import re
from pathlib import Path


def run_page(name):
    """Executes the page's Python blocks in order, and returns the names that they define."""
    path = Path(__file__).parents[2] / "docs" / name
    text, names = path.read_text(), {"__name__": "page"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's own lines
        exec(compile(padding + block[1], path, "exec"), names)
    return names
