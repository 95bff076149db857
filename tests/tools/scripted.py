"""A scripted chat client in this process, for tests that are not about the wire."""

import json
import re
from itertools import count

from ragward.tools import ChatClient, ChatResponse, Message, ToolCall
from ragward.tools.openai_wire import on_the_wire
from tests.tools.server import fault_in

_ids = count()


def asks(name, text="", **arguments):
    return Message("assistant", text, (ToolCall(f"call_{next(_ids)}", name, json.dumps(arguments)),))


def together(*messages):
    return Message("assistant", "", tuple(call for each in messages for call in each.tool_calls))


def numbers(text):
    return [int(number) for number in re.findall(r'<passage number="(\d+)"', text)]


class Scripted(ChatClient):
    """Gives the replies of `script` in turn: messages, texts, or errors to raise."""

    def __init__(self):
        self.script, self.requests = [], []

    def complete(self, messages, options=None):
        request = {"messages": [on_the_wire(each, "scripted") for each in messages]}
        if fault := fault_in(request, ["reasoning_content", "reasoning"]):
            raise AssertionError(fault)
        self.requests.append(request["messages"])
        if isinstance(reply := self.script.pop(0), Exception):
            raise reply
        message = Message("assistant", reply) if isinstance(reply, str) else reply
        return ChatResponse(messages=[message], finish_reason="stop")

    @property
    def sent(self):
        """All of the last request."""
        return json.dumps(self.requests[-1])

    @property
    def told(self):
        return [each["content"] for each in self.requests[-1] if each["role"] == "tool"]
