"""Times indexing through a hosted embedder with one request in flight, and with eight.

Run it as `python -m benches.hosted`. The server is the tests' own, in another process.
"""

import argparse
import multiprocessing
import tempfile
from functools import partial

import ragward as rw
from benches.timing import median_seconds
from ragward.embedders.openai import OpenAIEmbedder
from tests.embedders.openai_server import EmbeddingServer

# The model, and how many documents of one chunk make 96 requests.
CASES = {"openai": ("text-embedding-3-small", 1536, 96 * 64), "qwen": ("text-embedding-v4", 1024, 96 * 10)}


def index(embedder: OpenAIEmbedder, documents: list[rw.Document]) -> None:
    with tempfile.TemporaryDirectory() as folder, rw.connect(folder, embedder=embedder) as rag:
        assert rag.index("bench", documents).embedded == len(documents)


def measure(profile: str, latency: float, rounds: int) -> dict[str, float]:
    model, dimensions, count = CASES[profile]
    text = "A travel claim needs its receipts and the approval of a manager. " * 15
    documents = [rw.Document(str(n), f"{n} {text}", principals=[rw.TENANT]) for n in range(count)]
    server = EmbeddingServer(profile, dimensions, latency)
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    try:
        embedder = partial(OpenAIEmbedder, model, profile=profile, base_url=server.url, require_api_key=False)
        index(embedder(), documents[:200])  # loads the kernels
        works = {
            name: partial(index, embedder(max_concurrency=n), documents)
            for name, n in (("one", 1), ("eight", 8))
        }
        return median_seconds(works, rounds)
    finally:
        process.kill()
        process.join()
        server.server_close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds for each request")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| Profile | Chunks | Dimensions | 1 in flight | 8 in flight | Speed-up |\n|---|---|---|---|---|---|"
    )
    for profile, (_, dimensions, count) in CASES.items():
        with rw.context("bench"):
            one, eight = measure(profile, arguments.latency, arguments.rounds).values()
        print(
            f"| `{profile}` | {count:,} | {dimensions:,} | {one:.2f} s | {eight:.2f} s | {one / eight:.1f}× |"
        )


if __name__ == "__main__":
    main()
