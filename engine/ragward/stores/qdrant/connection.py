"""Clients by credential, and single requests with their retries."""

import random
import time
import traceback
from collections.abc import Callable, Mapping
from typing import TypeVar

import httpx
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException

from ragward.credentials.clients import Clients
from ragward.credentials.endpoints import check_endpoint
from ragward.credentials.protocol import CredentialResolver
from ragward.model.context import CancellationToken, Context
from ragward.stores.qdrant.failures import CLIENT_ERRORS, Failure
from ragward.stores.qdrant.settings import Address, Settings

Reply = TypeVar("Reply")

FIRST_PAUSE = 0.1  # seconds; each later one is twice as long
_LONGEST_PAUSE = 10.0


class Connection:
    def __init__(self, address: Address, settings: Settings, credentials: CredentialResolver | None) -> None:
        check_endpoint(address.host, tls=address.tls, require_api_key=settings.require_api_key)
        self.address, self.settings = address, settings
        self._clients = Clients[QdrantClient](
            credentials=credentials,
            provider=f"AI.VectorStore:{settings.provider_id}",
            credential_name=settings.credential_name,
            fields=("api_key",),
            required=settings.require_api_key,
            open=self._open,
            close=lambda client: client.close(),
        )

    def call(
        self, context: Context, cancellation: CancellationToken, request: Callable[[QdrantClient], Reply]
    ) -> Reply:
        """Makes a request with the context's key. It must be harmless to repeat, also much later."""
        attempt = 0
        while True:
            cancellation.check()
            with self._clients.lease(context) as client:
                try:
                    return request(client)
                except CLIENT_ERRORS as caught:
                    failure = Failure.of(caught)
                    error = failure.to_error(str(self.address), self._clients.redacted)
                    text = failure.detail + "".join(traceback.format_exception(caught))
                    cause = caught if self._clients.redacted(text) == text else None
            if (
                not failure.retryable
                or attempt == self.settings.retries
                or failure.retry_after > self.settings.timeout
            ):
                raise error from cause  # outside the handler, so a cause that quotes the key is gone
            pause(attempt, cancellation, at_least=failure.retry_after)
            attempt += 1

    def close(self) -> None:
        self._clients.close()

    def _open(self, credential: Mapping[str, str] | None) -> QdrantClient:
        tls = self.address.tls
        return QdrantClient(
            url=str(self.address),
            headers={"api-key": credential["api_key"]} if credential else None,  # `api_key` warns on loopback
            prefer_grpc=self.settings.prefer_grpc,
            grpc_port=self.settings.grpc_port,
            timeout=self.settings.timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=16),
            trust_env=tls,  # a proxy would carry a plain key off this machine
            grpc_options={"grpc.enable_http_proxy": int(tls)},
            check_compatibility=False,
            cloud_inference=True,  # else the client walks every request, looking for text to embed
        )


def by_majority(
    read: Callable[[QdrantClient, models.ReadConsistencyType], Reply], client: QdrantClient
) -> Reply:
    """Reads what most replicas agree on. That needs them all, so with one down a quorum is asked."""
    try:
        return read(client, models.ReadConsistencyType.MAJORITY)
    except CLIENT_ERRORS as error:
        if "enough active replicas" not in Failure.of(error).detail:
            raise
    return read(client, models.ReadConsistencyType.QUORUM)


def send(
    name: str, settings: Settings, operations: list[models.UpdateOperation], client: QdrantClient
) -> None:
    """Applies operations to a collection, and returns once they are visible."""
    ordering = models.WriteOrdering(settings.ordering)
    for result in client.batch_update_points(name, operations, wait=True, ordering=ordering):
        if result.status != models.UpdateStatus.COMPLETED:
            raise ResponseHandlingException(TimeoutError(f"the write's status is {result.status.value}"))


def pause(attempt: int, cancellation: CancellationToken, *, at_least: float = 0) -> None:
    """Backs off, by a random amount so that rivals fall out of step."""
    seconds = max(at_least, min(FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1))
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        cancellation.check()
        time.sleep(min(left, 0.05))
