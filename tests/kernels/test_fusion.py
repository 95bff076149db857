import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ragward.kernels.fusion import fuse

candidates = st.lists(
    st.tuples(st.integers(-10, 10), st.integers(0, 8), st.integers(1, 3), st.integers(0, 3)), min_size=1
)


@given(candidates, st.booleans(), st.integers(1, 6))
def test_fusion_follows_its_formula_and_keeps_all_that_tie_at_the_cut(rows, by_rank, top_k):
    scores, ranks = np.array(rows)[:, :2] / 10, np.array(rows)[:, 2:].copy()
    fused, order = np.empty(len(rows)), np.empty(len(rows), np.int64)
    best = np.empty((3, len(rows)))
    kept = order[: fuse(scores, ranks, np.empty(0, np.int64), by_rank, 7.0, 3, 3, top_k, fused, order, best)]
    assert best[:, : len(kept)].tolist() == [fused[kept].tolist(), *scores[kept].T.tolist()]

    if by_rank:
        expected = np.where(ranks, 1 / (60 + ranks), 0).sum(axis=1)
    else:
        cosines, matches = scores.T
        expected = matches + 7 * (cosines - cosines.mean()) / max(1 - cosines.mean(), 0.05)
    np.testing.assert_allclose(fused, expected, atol=1e-9)
    best_first = np.argsort(-fused, kind="stable")
    assert kept.tolist() == [at for at in best_first if fused[at] >= fused[best_first[:top_k][-1]]]


@given(candidates, st.booleans(), st.randoms())
def test_a_higher_priority_comes_first(rows, by_rank, chance):
    scores, ranks = np.array(rows)[:, :2] / 10, np.array(rows)[:, 2:].copy()
    priorities = np.array([chance.randrange(3) for _ in rows])
    fused, order = np.empty(len(rows)), np.empty(len(rows), np.int64)
    fuse(scores, ranks, priorities, by_rank, 7.0, 3, 3, len(rows), fused, order, np.empty((3, len(rows))))
    assert priorities[order].tolist() == sorted(priorities, reverse=True)
