"""Counts what five turns send to a chat model: python -m benches.conversation FOLDER [BUDGET].

The documents are the folder's Markdown files. A scripted model searches once a turn, and answers in a line.
"""

import json
import re
import sys
from pathlib import Path

from tokenizers import Tokenizer

import ragward as rw
from ragward import tools
from ragward.testing import FakeEmbedder

QUESTIONS = [
    "How is a tenant's API key looked up?",
    "Can Vault hold a tenant's API key?",
    "What happens when the API key is refused?",
    "How do I rotate a tenant's API key in Vault?",
    "Which variable holds a tenant's API key?",
]


class Searcher(tools.ChatClient):
    def __init__(self) -> None:
        self.requests: list[str] = []

    def complete(self, messages, options=None):
        calls = [call.arguments for each in messages for call in each.tool_calls]
        self.requests.append("\n".join([*(each.content for each in messages), *calls]))
        call = tools.ToolCall(f"call_{len(calls)}", "search", json.dumps({"query": messages[-1].content}))
        reply = ("", (call,)) if messages[-1].role == "user" else ("The first passage says how.",)
        return tools.ChatResponse(messages=[tools.Message("assistant", *reply)])


def main(folder: str, budget: str | None = None) -> None:
    tokenizer, model = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"), Searcher()
    loop = tools.ToolLoop(model, **{"max_history_characters": int(budget)} if budget else {})
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag, rw.context(tenant="bench"):
        pages = sorted(Path(folder).glob("*.md"))
        rag.index("kb", [rw.Document(each.name, each.read_text(), principals=[rw.TENANT]) for each in pages])
        options = tools.ChatOptions(
            tools=[tools.search_tool(rag, "kb", principals=[rw.TENANT], mode="lexical")]
        )
        history: list[tools.Message] = []
        for turn, question in enumerate(QUESTIONS, 1):
            history.append(tools.Message("user", question))
            history += loop.complete(history, options).messages
            tokens = [len(tokenizer.encode(each)) for each in model.requests[-2:]]
            shown = re.findall(r'<passage number="\d+" (citation="[^"]*")', model.requests[-1])
            print(
                f"turn {turn}: {sum(tokens):,} input tokens, {tokens[1]:,} in its last request, "
                f"which has {len(shown)} passages and {len(shown) - len(set(shown))} repeats"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
