"""Embeds with a hosted model, over the OpenAI protocol."""

import os
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ragward.credentials.openai_client import OpenAIClients
from ragward.credentials.protocol import CredentialResolver
from ragward.embedders.openai_profiles import NATIVE_DIMENSIONS, PROFILES, ProfileName
from ragward.embedders.openai_wire import pack, read_vectors, token_counter
from ragward.embedders.overlapping import overlapped
from ragward.embedders.protocol import Purpose
from ragward.embedders.refusals import REFUSAL_STATUSES, expecting_refusal
from ragward.model.checks import check_choice, check_integer, check_label, check_name, show
from ragward.model.context import ambient_cancellation
from ragward.model.errors import EmbeddingError, InvalidInputError
from ragward.model.fairness import FairSemaphore


class OpenAIEmbedder:
    """A model behind `POST <base_url>/embeddings`, called with the key of the current context.

    The `profile` gives the provider's caps, and the defaults of `base_url` and `provider_id`.
    `dimensions` is the width to expect; it is also asked for with `send_dimensions`, or if a known model's
    own width differs. Without a `tokenizer` (a tokenizer.json, or a function that counts a text's tokens)
    each byte counts as a token, so that no server ever gets a text that it would cut.
    """

    def __init__(
        self,
        model: str,
        *,
        profile: ProfileName = "openai",
        base_url: str | None = None,
        dimensions: int | None = None,
        send_dimensions: bool = False,
        credentials: CredentialResolver | None = None,
        provider_id: str | None = None,
        credential_name: str = "default",
        require_api_key: bool = True,
        query_prefix: str = "",
        document_prefix: str = "",
        max_tokens: int | None = None,
        tokenizer: str | os.PathLike[str] | Callable[[str], int] | None = None,
        max_batch_size: int | None = None,
        max_concurrency: int = 8,
        max_retries: int = 5,
        timeout: float = 60,
    ) -> None:
        check_choice("profile", profile, tuple(PROFILES))
        caps, native = PROFILES[profile], NATIVE_DIMENSIONS.get(check_name("model", model))
        if base_url is None and (base_url := caps.base_url) is None:
            raise InvalidInputError(f"the profile {profile!r} has no usual address; give base_url")
        if dimensions is None and (dimensions := native) is None:
            raise InvalidInputError(f"the width of {show(model)} is not known; give dimensions")
        if max_tokens is None and (max_tokens := caps.text_tokens) is None:
            raise InvalidInputError(
                f"give max_tokens, the most that {show(model)} reads: a server may cut longer text silently"
            )
        self.dimensions = check_integer("dimensions", dimensions, 1, 65_536)
        self.max_tokens = check_integer("max_tokens", max_tokens, 1, caps.text_tokens or 2**31)
        self.max_batch_size = check_integer(
            "max_batch_size",
            caps.texts if max_batch_size is None else max_batch_size,
            1,
            caps.texts if caps.text_tokens else 2**16,
        )
        self.max_concurrency = check_integer("max_concurrency", max_concurrency, 1, 256)
        self._caps = caps._replace(texts=self.max_batch_size)
        self._count = token_counter(tokenizer)
        self._prefixes = {
            "query": check_label("query_prefix", query_prefix),
            "document": check_label("document_prefix", document_prefix),
        }
        prefixes = [f"{purpose} prefix {prefix!r}" for purpose, prefix in self._prefixes.items() if prefix]
        self.identity = ", ".join([f"{profile} model {model!r}", *prefixes])

        self._body: dict[str, object] = {"model": model, "encoding_format": caps.encoding}
        if send_dimensions or native not in (None, dimensions):
            self._body["dimensions"] = dimensions
        self._clients_for = partial(
            OpenAIClients,
            base_url,
            provider_id=profile if provider_id is None else provider_id,
            credential_name=credential_name,
            require_api_key=require_api_key,
            timeout=timeout,
            max_retries=max_retries,
            failure=EmbeddingError,
            quota_is_throttle=caps.quota_is_throttle,
        )
        self._clients, self._has_resolver = (
            self._clients_for(credentials=credentials),
            credentials is not None,
        )
        self._slots: dict[tuple[int, Purpose], FairSemaphore] = {}

    def __repr__(self) -> str:
        return f"<OpenAIEmbedder: {self.identity}>"

    def with_default_credentials(self, credentials: CredentialResolver) -> Self:
        """Returns a copy with this resolver and its own connections, or itself if it has a resolver."""
        if self._has_resolver:
            return self
        bound = copy(self)
        bound._clients, bound._has_resolver = self._clients_for(credentials=credentials), True
        return bound

    def count_tokens(self, texts: list[str], purpose: Purpose) -> list[int]:
        return [self._count(text) for text in self._inputs(texts, purpose)]

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions), np.float32)
        tokens = self.count_tokens(texts, purpose)
        if max(tokens) > self.max_tokens:
            raise EmbeddingError(
                f"a text counts as {max(tokens):,} tokens, and the model reads {self.max_tokens:,}; split it"
            )
        requests = pack(self._inputs(texts, purpose), tokens, self._caps)
        return np.concatenate(
            list(overlapped(partial(self._request, purpose), requests, self.max_concurrency))
        )

    def close(self) -> None:
        """Closes the connections. They are opened again if it is used again."""
        self._clients.close()

    def _inputs(self, texts: list[str], purpose: Purpose) -> list[str]:
        check_choice("purpose", purpose, tuple(self._prefixes))
        return [self._prefixes[purpose] + text or " " for text in texts]  # an empty one would be refused

    def _request(self, purpose: Purpose, texts: list[str]) -> NDArray[np.float32]:
        # Queries have slots of their own, so they never wait for a bulk job. A forked child gets new ones.
        new = FairSemaphore(self.max_concurrency, overflow=2 if purpose == "query" else 1)
        slots = self._slots.setdefault((os.getpid(), purpose), new)
        with self._clients.lease() as client:

            def send() -> bytes:
                with slots.turn():  # not held between attempts: a throttled tenant must not block others
                    if cancellation := ambient_cancellation.get():
                        cancellation.check()
                    return client.post("/embeddings", body=self._body | {"input": texts}, cast_to=bytes)

            reply = self._clients.retrying(
                send,
                is_bulk=purpose == "document",
                final_statuses=REFUSAL_STATUSES if expecting_refusal.get() else (),
            )
        return read_vectors(reply, len(texts), self.dimensions)
