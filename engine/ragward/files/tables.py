"""Reads a table as documents, one for each row."""

import logging
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache
from typing import Any, BinaryIO

from ragward.files import decoding, rows
from ragward.files.columns import Columns, Item, Layout, MissingColumnError, fold, required
from ragward.files.failures import Failure, located
from ragward.files.kinds import File
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.service.intake import checker

logger = logging.getLogger("ragward")

_SOURCES = {
    "jsonl": rows.json_lines,
    "json": rows.json_values,
    "csv": rows.delimited,
    "parquet": rows.parquet,
}
_ROW_SLACK = 2**20  # characters for all but a row's content
_MISFITS_TO_GIVE_UP = 100


class TableReader:
    """One reading of one table.

    `access_is_known` says that someone has said who may read its rows. If not, a column that no option
    names is refused: it may be the one that says so. `had_principals` says that its rows stated their own
    access in an earlier reading, and so must again.
    """

    def __init__(
        self,
        file: File,
        encoding: str,
        columns: Columns,
        options: Options,
        *,
        access_is_known: bool,
        had_principals: bool = False,
    ) -> None:
        self.has_principals, self._had_principals = False, had_principals
        self._file, self._encoding, self._columns = file, encoding, columns
        self._limit, self._check = options.max_document_bytes + _ROW_SLACK, checker(options)
        self._may_pass_over = access_is_known or bool(columns.content)
        self._layout_of = lru_cache(256)(self._fit)
        self._header: Layout | None = None  # JSON has none: each row has its own names
        self._never_met: list[tuple[str, str]] | None = None
        self._warned_of_garbling = self._warned_of_columns = False

    def read(self, stream: BinaryIO) -> Generator[Item | Failure]:
        """Raises for a fault of the whole file, also after some rows."""
        decoding.check_path(self._file.path)
        count = misfits = 0
        with closing(self._rows(stream)) as source:
            for number, row in source:
                count, layout = count + 1, None
                if count == 1:
                    self._settle_access()
                try:
                    if isinstance(row, InvalidInputError):
                        raise row
                    layout = self._header or self._layout_of(tuple(row))
                    yield self._item(layout, row, number)
                except InvalidInputError as error:
                    misfits += isinstance(error, MissingColumnError)
                    if misfits == count == _MISFITS_TO_GIVE_UP:
                        raise
                    id = (layout.id_of(row) if layout else row.get("id")) if isinstance(row, dict) else None
                    named = located(self._place(number), error)
                    yield Failure(self._file.met, self._file.root, id if isinstance(id, str) else None, named)
        if not count:  # as after a failed export, on which --prune must not act
            raise InvalidInputError("it has no rows")
        if self._never_met:
            raise InvalidInputError(f"no row has the column {show(self._never_met[0][1])}")

    def _rows(self, stream: BinaryIO) -> rows.Rows:
        table = rows.Table(stream, self._encoding, self._limit, required(self._columns), self._choose)
        return _SOURCES[self._file.kind](table)

    def _choose(self, header: list[str]) -> set[str]:
        self._header = self._fit(tuple(header))
        for field, name in self._header.absent:
            raise self._header.missing(field, name)
        return self._header.used

    def _fit(self, names: tuple[str, ...]) -> Layout:
        layout = Layout(self._columns, names, all_text=self._file.kind == "csv")
        earlier = layout.absent if self._never_met is None else self._never_met
        self._never_met = [each for each in earlier if each in layout.absent]
        if layout.unused and not (self._may_pass_over or layout.has_principals):
            raise MissingColumnError(
                f"the column {show(layout.unused[0])} is unknown, and may say who can read the row; "
                "name it with --principals-column or --meta-column, or give --principal"
            )
        if layout.unused and not (self._warned_of_columns or self._columns.content):
            self._warned_of_columns = True
            logger.warning("%s: passing over the columns %s", self._file.path, show(layout.unused))
        return layout

    def _item(self, layout: Layout, row: dict[str, Any], number: int) -> Item:
        if self.has_principals and not layout.has_principals:
            raise InvalidInputError("it has no principals, though other rows have; state them in every row")
        item = layout.item(row)
        self._check(item.document)  # while its place is known
        if not self._warned_of_garbling and decoding.looks_garbled(item.document.content):
            self._warned_of_garbling = True
            decoding.warn_of_garbling(f"{self._place(number)},")
        return item

    def _settle_access(self) -> None:
        if self._header:
            self.has_principals = self._header.has_principals
        else:
            self.has_principals = bool(self._columns.principals) or self._any_has_principals()
        if self._had_principals and not self.has_principals:
            raise InvalidInputError(
                "its rows said who may read them when it was last indexed; "
                "name that column with --principals-column, or give --principal"
            )

    def _any_has_principals(self) -> bool:
        """A pass of its own, since the first row to have them may be the last."""
        has_them = lru_cache(256)(lambda names: "principals" in map(fold, names))
        with self._file.path.open("rb") as stream, closing(self._rows(stream)) as source:
            return any(isinstance(row, dict) and has_them(tuple(row)) for _, row in source)

    def _place(self, number: int) -> str:
        return f"{self._file.path}, {'line' if self._file.kind in ('jsonl', 'csv') else 'row'} {number}"
