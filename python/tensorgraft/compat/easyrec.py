"""Two helpers of EasyRec, without EasyRec or TensorFlow."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from tensorgraft import _core, errors
from tensorgraft._live_tensorflow import describe, flatten
from tensorgraft._options import Globs, PathLike, listed, name_map_of


def get_norm_embed_name(name: str, verbose: bool = False) -> tuple[str, int] | tuple[None, None]:
    """The table and the part that a variable or op belongs to, or `(None, None)`.

    Raises ValueError, as EasyRec does, when a part has no number.
    """
    found = _core.normalised_embed_name(name)
    if verbose:
        logging.getLogger(__name__).info("embedding name %r gives %r", name, found)
    return found or (None, None)


def get_restore_vars(
    variables: Iterable[Any],
    ckpt_var_map_path: PathLike | None = "",
    restore_filters: Globs = (),
    scope_drop: str | None = None,
) -> dict[str, Any]:
    """Maps each checkpoint name to its variable, or to the list of its parts.

    The result suits `tf.compat.v1.train.init_from_checkpoint`. A variable is left out when its name
    holds any of `restore_filters`. Its checkpoint name is what the map file gives, or else its own
    without a leading `scope_drop`.

    Raises ValueError when two variables want one checkpoint name, which `graft` can do;
    FileNotFoundError for a missing map file; and LookupError for an unknown name in it.
    """
    try:
        name_map = name_map_of(ckpt_var_map_path or None)
    except errors.NotFoundError as error:
        raise errors._as(errors.MissingFileError, error) from None
    parts = flatten(variables)
    groups = _core.groups_to_restore(
        [describe(part) for part in parts], name_map, listed(restore_filters), scope_drop or ""
    )
    return {
        group.name: [parts[at] for at in group.members]
        if group.is_sliced
        else parts[group.members[0]]
        for group in groups
    }
