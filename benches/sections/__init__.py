"""The parts of a run. Each has `measure(run)`, which yields rows, and its docstring heads its table."""
