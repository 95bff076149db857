"""A help desk that answers from each tenant's handbook, and opens a ticket once the user has approved it.

examples/README.md says how to run it. All state is in files, so a restart loses nothing.
"""

import asyncio
import json
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4
from weakref import WeakValueDictionary

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, StrictBool

import ragward as rw
from ragward import tools
from ragward.credentials import EnvironmentCredentials
from ragward.server import Tokens

Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


class Turn(BaseModel, extra="forbid"):
    question: str | None = Field(None, max_length=8192)
    decisions: dict[str, StrictBool] = {}


def create_app(rag: rw.Rag, chat: tools.ChatClient, tokens: Tokens, folder: Path) -> FastAPI:
    @tools.tool(needs_approval=True)
    def open_ticket(summary: str) -> str:
        """Ask the support team for help."""
        tenant = tools.current_invocation().options.properties["tenant"]
        with (folder / "tickets.jsonl").open("a") as tickets:
            print(json.dumps({"tenant": tenant, "summary": summary}), file=tickets)
        return "The ticket is open."

    search = tools.search_tool(rag, "handbook", principals=lambda call: call.options.properties["principals"])
    approvals = tools.SqliteApprovals(folder / "approvals.db")
    assistant, app = tools.Assistant(chat, [search, open_ticket], approvals=approvals), FastAPI()
    locks = WeakValueDictionary[Path, asyncio.Lock]()

    async def conversation(name: str, bearer: Bearer) -> AsyncIterator[Any]:
        """Gives the user and the conversation's file, which it holds until the reply has ended."""
        try:
            user = tokens.verify(bearer.credentials)
        except Exception:
            raise HTTPException(401, "the token is refused") from None
        if not user.subject or "ragward:read" not in user.scopes:
            raise HTTPException(403, "the token needs a subject, and the scope to read")
        # The file's name comes from the token, so nobody can open another user's conversation.
        file = folder / f"{sha256(json.dumps([user.tenant, user.subject, name]).encode()).hexdigest()}.json"
        async with locks.setdefault(file, asyncio.Lock()):  # or one turn would overwrite another
            yield user, file

    @app.post("/conversations/{name}")
    def converse(turn: Turn, held: Annotated[Any, Depends(conversation)]) -> StreamingResponse:
        user, file = held
        try:
            with rw.context(tenant=user.tenant):
                updates = assistant.astream(
                    turn.question,
                    tools.load_messages(file.read_bytes()) if file.exists() else [],
                    properties={"tenant": user.tenant, "principals": user.principals},
                    subject=user.subject,
                    decisions=turn.decisions,
                )
        except (rw.InvalidInputError, tools.ApprovalError) as error:
            raise HTTPException(422, str(error)) from None
        return StreamingResponse(events(updates, file), media_type="text/event-stream")

    return app


async def events(updates: AsyncGenerator[tools.AnswerUpdate, None], file: Path) -> AsyncIterator[str]:
    try:
        async for update in updates:
            if update.history is not None:  # after each round, so that a ticket is never forgotten
                draft = file.with_suffix(f".{uuid4()}")
                draft.write_text(json.dumps(tools.dump_messages(update.history)))
                draft.replace(file)
            if update.text:
                yield event("text", update.text)
            if answer := update.answer:
                sources = {number: hit.citation for number, hit in answer.passages.items()}
                yield event("done", {"sources": sources, "pending": [vars(each) for each in answer.pending]})
    except rw.RagError as error:
        logging.getLogger(__name__).warning("a turn failed: %s", error)  # the reason is for the operator
        yield event("error", type(error).__name__)


def event(name: str, data: Any) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


def from_environment() -> FastAPI:
    model, url = os.environ["RAGWARD_CHAT_MODEL"], os.environ["RAGWARD_CHAT_URL"]
    chat = tools.OpenAIChat(model, base_url=url, credentials=EnvironmentCredentials())
    (folder := Path("helpdesk")).mkdir(mode=0o700, exist_ok=True)
    return create_app(rw.connect(".ragward"), chat, Tokens(secret=os.environ["RAGWARD_JWT_SECRET"]), folder)
