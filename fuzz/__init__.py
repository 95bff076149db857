"""Coverage-guided fuzzing with Atheris: `python -m fuzz --seconds N [TARGET...]`.

A target is a public module here with `check(data: bytes)`, which raises on a fault, and optionally
`seeds() -> Iterable[bytes]`. Compiled code reports no coverage, so the search runs the kernels' Python
bodies. The corpus that it finds is then replayed compiled, with bounds checks.
"""
