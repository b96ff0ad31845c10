"""tg.embeddings.Reader"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorgraft import _arrays, _core
from tensorgraft._options import Framework, job_of
from tensorgraft._redis import RedisOptions, Table, redis_of, tables_of, version_name
from tensorgraft.errors import InvalidArgumentError

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Lookup(NamedTuple):
    # In the shape of the ids, with one axis more. An unknown id gets zeros, and an unknown token
    # gets the model's row for all such tokens, if it has one.
    rows: NDArray[Any]
    found: NDArray[np.bool_]  # In the shape of the ids.


class Pooled(NamedTuple):
    rows: NDArray[np.float32]  # One for each bag.
    counts: NDArray[np.int64]  # How many ids of each bag had a row.


def _array_of(ids: ArrayLike) -> NDArray[Any]:
    """Integers as such, and anything else as objects, since NumPy would turn [1, "a"] into text."""
    try:
        given = np.asarray(ids)
    except ValueError:
        raise InvalidArgumentError("the lists of ids differ in length; see pooled()") from None
    return given if given.dtype.kind in "iu" else np.asarray(ids, object)


def _flat_bags(bags: Any) -> tuple[list[Any], NDArray[np.int64]]:
    """The items of all bags, and the index at which each bag starts."""
    lists = [bag.tolist() if hasattr(bag, "tolist") else bag for bag in bags]
    if not all(isinstance(bag, Sequence) and not isinstance(bag, str | bytes) for bag in lists):
        raise InvalidArgumentError("give a list of bags, or a flat list with its offsets")
    return [item for bag in lists for item in bag], np.cumsum([0, *map(len, lists)])[:-1]


class Reader:
    """Reads `version`, or the one that is live now. With `follow`, the one live at each lookup.

    Each call reads wholly from one version. Threads may share a reader and take turns on its
    connection. A forked child makes its own.
    """

    def __init__(
        self,
        url: str,
        version: str | int | None = None,
        *,
        follow: bool = False,
        **options: Unpack[RedisOptions],
    ) -> None:
        if follow and version is not None:
            raise InvalidArgumentError("give a version or follow=True, not both")
        if follow:
            self._core = _core.EmbeddingReader.following(url, redis_of(options))
        else:
            self._core = _core.EmbeddingReader.open(url, version_name(version), redis_of(options))

    def snapshot(self) -> Reader:
        """A reader that stays with the version that a lookup would read now."""
        fixed = copy.copy(self)
        fixed._core = self._core.snapshot()
        return fixed

    @property
    def version(self) -> str:
        """That of the last lookup, as are the other properties."""
        return self._core.version

    @property
    def tables(self) -> list[Table]:
        return tables_of(self._core.tables)

    @property
    def source(self) -> str | None:
        return self._core.provenance[0] or None

    @property
    def step(self) -> int | None:
        return self._core.provenance[1]

    @property
    def metadata(self) -> dict[str, str]:
        return self._core.provenance[2]

    def lookup(self, table: str, ids: ArrayLike) -> Lookup:
        """The rows for ids of any shape, and which of the ids the table has.

        The ids are integers, or strings if the table has string keys or a vocabulary. Raises
        NotFoundError once the version is gone, and DataLossError for a row known to be lost.
        """
        given = _array_of(ids)
        answer = self._rows(table, given)
        rows = np.empty((*given.shape, answer.dim), _arrays.numpy_dtype(answer.dtype))
        found = np.empty(given.shape, np.bool_)
        answer.copy(rows.reshape(-1).view(np.uint8), found.reshape(-1))
        return Lookup(rows, found)

    def pooled(
        self,
        table: str,
        bags: Any,
        mode: Literal["sum", "mean"],
        *,
        offsets: ArrayLike | None = None,
        weights: Any = None,
        padding: int | str | bytes | None = None,
    ) -> Pooled:
        """One row for each bag of ids. Unknown ids do not count, and nor does the id `padding`.

        `bags` is a matrix or a list of lists; or else flat, with the `offsets` at which the bags
        start. `weights` is laid out as `bags` is, and a mean divides by their sum.
        """
        if offsets is not None:
            starts = np.asarray(offsets)
            if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "iu"):
                raise InvalidArgumentError("the offsets must be a list of integers")
        else:
            bags, starts = _flat_bags(bags)
            if weights is not None:
                weights, weight_starts = _flat_bags(weights)
                if not np.array_equal(starts, weight_starts):
                    raise InvalidArgumentError("each bag needs one weight for each of its ids")
        ids = _array_of(bags)
        factors = np.asarray([] if weights is None else weights, np.float32)
        if ids.ndim != 1 or (weights is not None and factors.shape != ids.shape):
            raise InvalidArgumentError("a bag is a flat list of ids, with one weight for each")
        answer = self._rows(table, ids)
        if padding is not None:
            answer.leave_out(np.flatnonzero(ids == padding))
        rows = np.empty((len(starts), answer.dim), np.float32)
        counts = np.empty(len(starts), np.int64)
        starts, factors = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(factors)
        answer.pool(mode, starts, factors, rows.reshape(-1), counts)
        return Pooled(rows, counts)

    def dense(self, framework: Framework = "numpy") -> dict[str, Any]:
        """The dense tensors that were exported with the tables, by name."""
        named = dict(self._core.dense())
        arrays = _arrays.read(list(named.values()), framework, job_of({}))
        return dict(zip(named, arrays, strict=True))

    def _rows(self, table: str, ids: NDArray[Any]) -> _core.EmbeddingRows:
        flat = ids.reshape(-1)
        if flat.dtype.kind == "O":
            if flat.size and all(isinstance(one, str | bytes) for one in flat):
                texts = [
                    t if isinstance(t, str) else t.decode(errors="surrogateescape") for t in flat
                ]
                return self._core.by_tokens(table, texts)
            flat = np.asarray(flat.tolist())
        if flat.size and (flat.dtype.kind not in "iu" or int(flat.max()) >= 2**63):
            raise InvalidArgumentError("ids must be all strings, or integers that fit in int64")
        return self._core.by_ids(table, np.ascontiguousarray(flat, np.int64))

    def __repr__(self) -> str:
        return f"<Reader of version {self.version!r}>"
