"""The keywords that say what `tg.embeddings` takes from a checkpoint."""

from __future__ import annotations

import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import TypedDict

from tensorgraft import _core
from tensorgraft._options import Globs, PathLike, assigned, listed
from tensorgraft._tensor import dtype_name
from tensorgraft.errors import InvalidArgumentError

# "div" or "mod"; or those by glob. They hold where no graph says how ids lie in the parts.
Strategy = Globs | Mapping[str, str] | None
# A whole number stands for its decimal text.
Token = str | bytes | int
# A file, the tokens in the order of their rows, or the id of each token.
Vocabulary = (
    PathLike | Iterable[Token] | Mapping[str, int] | Mapping[bytes, int] | Mapping[int, int]
)


class SelectionOptions(TypedDict, total=False):
    table: Globs
    partition_strategy: Strategy
    dense: Globs
    vocab: Mapping[str, Vocabulary]  # By glob.
    vocab_offset: int | Mapping[str, int]  # The rows before the first token; or those by glob.
    # By glob: "dim=16,dtype=float32", or those fields as a dict.
    side_table: Mapping[str, str | Mapping[str, object]]


def _text_of(token: object) -> str:
    if isinstance(token, bytes):
        return token.decode(errors="surrogateescape")
    if isinstance(token, str | numbers.Integral):
        return str(token)
    raise TypeError(f"a token is a string, bytes or a whole number, not {token!r}")


def _add_vocabulary(selection: _core.Selection, glob: str, vocabulary: Vocabulary) -> None:
    if isinstance(vocabulary, str | bytes | os.PathLike):
        return selection.add_vocabulary(glob, os.fsdecode(vocabulary), [], [])
    if isinstance(vocabulary, set | frozenset):
        raise TypeError("a set has no order. Give the tokens as a list, or as a dict of their ids")
    ids = list(map(operator.index, vocabulary.values())) if isinstance(vocabulary, Mapping) else []
    if not all(-(2**63) <= one < 2**63 for one in ids):
        raise InvalidArgumentError(f"the ids of the vocabulary for {glob!r} must fit in int64")
    return selection.add_vocabulary(glob, "", list(map(_text_of, vocabulary)), ids)


def _fields_of(fields: str | Mapping[str, object]) -> str:
    if isinstance(fields, str):
        return fields
    texts = {k: dtype_name(v) if k in ("dtype", "keys") else v for k, v in fields.items()}
    return ",".join(assigned(texts))


def selection_of(options: SelectionOptions) -> _core.Selection:
    for name in ("vocab", "side_table"):
        if not isinstance(options.get(name) or {}, Mapping):
            raise TypeError(f"{name}= takes a dict whose keys are globs of tables")
    selection = _core.Selection()
    selection.tables = listed(options.get("table"))
    selection.strategies = assigned(options.get("partition_strategy"))
    selection.dense = listed(options.get("dense"))
    selection.vocabulary_offsets = assigned(options.get("vocab_offset"))
    for glob, vocabulary in (options.get("vocab") or {}).items():
        _add_vocabulary(selection, glob, vocabulary)
    for glob, fields in (options.get("side_table") or {}).items():
        selection.add_side_table(glob, _fields_of(fields))
    return selection
