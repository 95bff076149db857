"""The limits on size, concurrency and time of one server process."""

from dataclasses import dataclass, fields

from ragward.model.checks import check_integer, show
from ragward.model.errors import InvalidInputError

_DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of one server process.

    A request is in progress from its headers until its answer is ready. Of `max_reads`, `max_writes` and
    `max_answers`, a tenant may hold as many as are still free: half, if it is alone.
    """

    max_body_bytes: int = 2**20
    max_index_bytes: int = 2**25  # a JSON body of `index`, one line of JSON Lines, or one Arrow batch
    max_stream_bytes: int = 2**32
    max_upload_bytes: int = 2**26
    max_reads: int = 512
    max_writes: int = 64  # of `index`, and as many of `update` and `delete`
    max_answers: int = 64  # each has a thread, which waits for the chat model
    read_threads: int = 8
    write_threads: int = 4  # for each of those two kinds; one tenant indexes on half of them
    receive_seconds: float = 10  # for the headers, each 64 KiB of the body, and the client's next read
    work_seconds: float = 30  # `index` must only start in this time
    answer_seconds: float = 300

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                check_integer(field.name, value, 1, 1024 if "threads" in field.name else 2**62)
            elif type(value) not in (int, float) or not 0 < value <= _DAY:
                raise InvalidInputError(
                    f"{field.name} must be above 0 and at most {_DAY:,}, not {show(value)}"
                )
