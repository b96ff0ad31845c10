"""The keywords that say what `tg.embeddings` takes from a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from tensorgraft import _core
from tensorgraft._options import Globs, assigned, listed

# "div" or "mod"; or those by glob. They hold where no graph says how ids lie in the parts.
Strategy = Globs | Mapping[str, str] | None


class SelectionOptions(TypedDict, total=False):
    table: Globs
    partition_strategy: Strategy
    dense: Globs


def selection_of(options: SelectionOptions) -> _core.Selection:
    selection = _core.Selection()
    selection.tables = listed(options.get("table"))
    selection.strategies = assigned(options.get("partition_strategy"))
    selection.dense = listed(options.get("dense"))
    return selection
