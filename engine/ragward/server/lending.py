"""When the event loop lends a connection for direct reads, and how it takes it back."""

from ragward.server import wire
from ragward.server.connections import Connection
from ragward.server.direct import DirectReads, Loan

# Reads in a row. A loan starts a thread, which is in vain for a client that connects for each request, or
# that often sends something else.
_BEFORE_FIRST_LOAN, _BEFORE_NEXT_LOAN = 2, 16


class LendingConnection(Connection):
    """Its app must be `Shortcuts`."""

    _loan: Loan | None = None
    _reads_in_a_row, _reads_needed = 0, _BEFORE_FIRST_LOAN

    def on_response_complete(self) -> None:
        reads: DirectReads = self.config.loaded_app.reads
        self._reads_in_a_row = self._reads_in_a_row + 1 if self._is_at_rest() and self._was_read(reads) else 0
        if self._reads_in_a_row >= self._reads_needed:
            self._loan = reads.lend(self, self._take_back)
        if self._loan:
            self.flow.pause_reading()
        else:
            super().on_response_complete()

    def shutdown(self) -> None:
        if self._loan:
            self._loan.recall()
        else:
            super().shutdown()

    def _is_at_rest(self) -> bool:
        """Every byte that came is answered, and every byte of the answer has left."""
        unanswered = self._in_headers or self.cycle.more_body or self.pipeline
        return not (unanswered or self.transport.is_closing() or self.transport.get_write_buffer_size())

    def _was_read(self, reads: DirectReads) -> bool:
        """One that a loan could have answered, with a good token: a stranger gets no thread."""
        headers = dict(self.headers)
        is_read = wire.is_plain(self.parser.get_method(), headers) and reads.read_of(self.url, headers)
        return bool(is_read and reads.gate.known(headers.get(b"authorization")))

    def _take_back(self, unsent: bytes, unanswered: bytes) -> None:
        was_recalled = self._loan and self._loan.recalled
        self._loan, self._reads_in_a_row, self._reads_needed = None, 0, _BEFORE_NEXT_LOAN
        if self.transport.is_closing():
            return
        self.transport.write(unsent)
        super().on_response_complete()
        if unanswered:
            self.data_received(unanswered)
        if was_recalled:
            super().shutdown()
