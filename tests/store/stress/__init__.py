"""Long runs against the embedded store: `python -m tests.store.stress --kills 300 --seconds 120`.

Each run raises at the first fault, and otherwise returns its figures. pytest makes the first three small.
"""
