"""Arrays of C structs, filled a column at a time: a cffi assignment for each field of each tensor
would cost more than saving a small tensor does."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ._native import CData, c_text, ffi

Column = npt.NDArray[Any]


class Table:
    def __init__(self, ctype: str, count: int) -> None:
        self.rows: CData = ffi.new(f"{ctype}[]", count)
        self._ctype = ffi.typeof(ctype)
        self._count = count
        self._alive: list[Column] = []

    def column(self, *path: str) -> Column:
        """A writable view of one field, as unsigned integers."""
        field = self._ctype
        for name in path:
            field = dict(field.fields)[name].type
        return np.ndarray(
            self._count,
            dtype=f"u{ffi.sizeof(field)}",
            buffer=ffi.buffer(self.rows),
            offset=ffi.offsetof(self._ctype, *path),
            strides=ffi.sizeof(self._ctype),
        )

    def strings(self, strings: Sequence[str], what: str) -> Column:
        """Their addresses, in memory that lives as long as the table."""
        try:
            joined = np.frombuffer("\0".join([*strings, ""]).encode(), np.uint8)
        except UnicodeEncodeError:
            joined = np.empty(0, np.uint8)
        ends = np.flatnonzero(joined == 0) + 1
        if len(ends) != len(strings):
            for string in strings:
                c_text(string, what)
        return self._address(joined) + ends - np.diff(ends, prepend=0)

    def lists(self, lists: Sequence[Sequence[int]]) -> Column:
        """Like `strings`, for arrays of 64-bit integers."""
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        joined = np.fromiter(itertools.chain.from_iterable(lists), np.int64)
        return self._address(joined) + 8 * (np.cumsum(lengths) - lengths)

    def _address(self, array: Column) -> int:
        self._alive.append(array)
        return int(array.__array_interface__["data"][0])
