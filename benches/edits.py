"""How many chunks one edit changes, and so how much is embedded again.

    python -m benches.edits PATH... [--tokenizer tokenizer.json --max-tokens 256]

Each path is a text file, or a folder whose `.txt` and `.md` files are joined. Its first megabyte is one
document. Each edit inserts or deletes 1 to 1,000 characters of it, evenly spread on a log scale.
"""

import argparse
import random
from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ragward.model.options import Options
from ragward.text.chunking import split
from ragward.text.cleaning import clean_column
from ragward.text.column import from_strings
from ragward.text.fitting import fit, model_inputs
from ragward.text.placing import Outline
from ragward.text.tokens import Count


def read_document(path: Path, size: int) -> str:
    files = sorted(file for file in path.rglob("*") if file.suffix in (".txt", ".md")) or [path]
    return b"\n\n".join(file.read_bytes() for file in files)[:size].decode(errors="ignore")


def token_counter(path: Path) -> Count:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    count = cache(lambda text: len(tokenizer.encode(text)))
    return lambda texts: list(map(count, texts))


def chunk_texts(text: str, count: Count | None, limit: int) -> list[str]:
    size, overlap = Options().max_chunk_characters, Options().chunk_overlap_characters
    content, headings = clean_column(from_strings([text])), from_strings([""])
    chunks, blocks = split(content, size, overlap)
    outline = Outline(content, blocks, headings, limit if count else None, count)
    if count:
        chunks = fit(outline, chunks, size, overlap, limit, count)
    return model_inputs(content, chunks, outline.leads(chunks)).to_pylist()


def edited(text: str, rng: random.Random) -> str:
    at, source, length = rng.randrange(len(text)), rng.randrange(len(text)), round(1000 ** rng.random())
    if rng.random() < 0.5:
        return text[:at] + text[at + length :]
    return text[:at] + text[source : source + length] + text[at:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="also measure with chunks fitted to its tokens")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--bytes", type=int, default=10**6)
    parser.add_argument("--edits", type=int, default=100)
    arguments = parser.parse_args()

    print("| Text | Bytes | Fitted | Chunks | Median | 95th percentile | Most |\n" + "|---" * 7 + "|")
    for path in arguments.paths:
        text = read_document(path, arguments.bytes)
        for count in [None, token_counter(arguments.tokenizer)] if arguments.tokenizer else [None]:
            before = chunk_texts(text, count, arguments.max_tokens)
            rng = random.Random(0)
            changed = [
                len(set(chunk_texts(edited(text, rng), count, arguments.max_tokens)).difference(before))
                for _ in range(arguments.edits)
            ]
            median, high = np.percentile(changed, [50, 95], method="higher")
            print(
                f"| {path.name} | {len(text.encode()):,} | {'yes' if count else 'no'} | {len(before):,} "
                f"| {median} | {high} ({high / len(before):.2%}) | {max(changed)} |"
            )


if __name__ == "__main__":
    main()
