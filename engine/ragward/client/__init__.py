"""A typed client of the HTTP service. It loads neither numba nor a model."""

from ragward.model.extras import needs_extra

with needs_extra("client"):
    from ragward.client.clients import AsyncClient, Client, last_request_id
    from ragward.client.errors import AccessError, ServiceError
    from ragward.client.writing import UploadReport
    from ragward.model.answers import ServedAnswer

__all__ = [
    "AccessError",
    "AsyncClient",
    "Client",
    "ServedAnswer",
    "ServiceError",
    "UploadReport",
    "last_request_id",
]
