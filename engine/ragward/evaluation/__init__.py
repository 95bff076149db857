"""Measures retrieval on a labelled set in the BEIR layout."""

from ragward.evaluation.measuring import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
