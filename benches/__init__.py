"""Ragward beside its peers. `python -m benches --help` says how to run it."""

import os
import sys
from pathlib import Path

# `corpus` cannot be imported as `datasets.corpus`: LanceDB takes a module of that name for Hugging Face's.
sys.path.append(str(Path(__file__).parent.parent / "datasets"))

# LanceDB would log a deprecation notice for each hybrid query, and be timed doing it.
os.environ.setdefault("LANCEDB_LOG", "error")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
