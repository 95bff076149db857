"""What one worker process takes on."""

from dataclasses import dataclass, fields

from ragward.model.checks import check_integer, show
from ragward.model.errors import InvalidInputError

_DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Requests count from their headers to their answer. One tenant may hold half of each `max_` count."""

    max_body_bytes: int = 2**20
    max_index_bytes: int = 2**25  # a JSON body of `index`, one line of JSON Lines, or one Arrow batch
    max_stream_bytes: int = 2**32
    max_reads: int = 512
    max_writes: int = 64  # of `index`, and as many of `update` and `delete`
    read_threads: int = 8
    write_threads: int = 4  # likewise; one tenant indexes on half of them
    receive_seconds: float = 10  # for the headers, and for each 64 KiB of the body
    work_seconds: float = 30  # `index` must only start in this time

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                check_integer(field.name, value, 1, 1024 if "threads" in field.name else 2**62)
            elif type(value) not in (int, float) or not 0 < value <= _DAY:
                raise InvalidInputError(
                    f"{field.name} must be above 0 and at most {_DAY:,}, not {show(value)}"
                )
