"""A seeded corpus with ties, blanks, several chunks a document, and words both common and rare."""

import random

import ragward as rw

OPTIONS = rw.Options(max_chunk_characters=90, chunk_overlap_characters=15, max_candidates=20)
WORDS = [f"word{number}" for number in range(120)] + ["发票", "报销单", "XK-42", "running"]
ROLES = ["role:a", "role:b", "role:c"]


def text(rng, words):
    return " ".join(rng.choices(WORDS, [1 / (rank % 40 + 1) for rank in range(len(WORDS))], k=words))


def documents(count, seed=0):
    rng = random.Random(seed)
    contents = [text(rng, rng.randint(1, 40)) for _ in range(count * 3 // 4)] + ["", "!?"]
    return [
        rw.Document(
            f"{rng.choice('aZé～😀')}{number}",  # bytes, UTF-16 and most locales each order these differently
            rng.choice(contents),
            title=rng.choice(["", "", text(rng, 2)]),
            principals=rng.sample(ROLES, rng.randint(1, 2)),
            metadata={"shelf": number % 3},
            pages=rng.choice([None, [0]]),
        )
        for number in range(count)
    ]


def searches(count, seed=0):
    """Arguments of `Rag.search`."""
    rng = random.Random(seed)
    for _ in range(count):
        yield {
            "query": text(rng, rng.choice([1, 3, 8, 300])),
            "principals": rng.sample(ROLES, rng.randint(1, 3)),
            "where": rng.choice([None, {"shelf": [0, 2]}]),
            "top_k": rng.choice([1, 5, 30]),
            "min_similarity": rng.choice([None, None, 0.3]),
        }
