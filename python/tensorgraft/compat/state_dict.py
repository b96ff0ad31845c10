"""Helpers for plain dicts with dotted keys and any values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any, TypeVar

from tensorgraft import _core

StateDict = TypeVar("StateDict", bound=MutableMapping[Any, Any])
Node = dict[str, Any]


def _starts(key: object, prefix: str) -> bool:
    return isinstance(key, str) and key.startswith(prefix)


def _refill(mapping: MutableMapping[Any, Any], items: dict[Any, Any]) -> None:
    mapping.clear()
    mapping.update(items)


def replace_state_dict_name_prefix(
    state_dict: StateDict, old_prefix: str, new_prefix: str
) -> StateDict:
    """Renames keys in place, all at once, keeping their order. torch's `_metadata` follows.

    Raises ValueError, and changes nothing, when two keys would become one.
    """

    def renamed(key: Any) -> Any:
        return new_prefix + key[len(old_prefix) :] if _starts(key, old_prefix) else key

    keys = [renamed(key) for key in state_dict]
    if collisions := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"the rename would give two values the key {collisions[0]!r}")
    _refill(state_dict, dict(zip(keys, state_dict.values(), strict=True)))

    # `_metadata` is keyed by module paths, which lack the final dot. On a collision, the renamed
    # path wins.
    if metadata := getattr(state_dict, "_metadata", None):
        dotted = {f"{path}." if path else "": value for path, value in metadata.items()}
        order = sorted(dotted, key=lambda path: _starts(path, old_prefix))
        moved = {renamed(path).removesuffix("."): dotted[path] for path in order}
        setattr(state_dict, "_metadata", type(metadata)(moved))  # noqa: B010
    return state_dict


def match_prefix_and_remove_state_dict(state_dict: StateDict, prefix: str) -> StateDict:
    """Removes, in place, the keys that start with `prefix`."""
    for key in [key for key in state_dict if _starts(key, prefix)]:
        del state_dict[key]
    return state_dict


def _tree_of(keys: Iterable[str]) -> Node:
    tree: Node = {}
    for key in keys:
        *path, leaf = key.split(".")
        node = tree
        for segment in path:
            node = node.setdefault(segment, {})
            if not isinstance(node, dict):
                raise ValueError(f"{node!r} is a key, and also a node above {key!r}")
        if leaf in node:
            fault = "is both a key and a node" if isinstance(node[leaf], dict) else "is given twice"
            raise ValueError(f"{key!r} {fault}")
        node[leaf] = key
    return tree


def _keys_in(node: Node, path: str = "") -> Iterator[str]:
    for segment, child in node.items():
        if isinstance(child, dict):
            yield from _keys_in(child, f"{path}{segment}.")
        else:
            yield path + segment


def _lines(node: Node, levels: int, indent: str = "") -> Iterator[str]:
    if levels == 0:
        yield f"{indent}└── ... {len(node)} more"
        return
    for count, segment in enumerate(sorted(node), 1):
        is_last = count == len(node)
        yield f"{indent}{'└──' if is_last else '├──'} {_core.printable(segment)}"
        if isinstance(node[segment], dict):
            yield from _lines(node[segment], levels - 1, indent + ("    " if is_last else "│   "))


class StateDictTree:
    """Keys as nested dicts, split at dots, with the full key at each leaf of `tree`.

    Raises ValueError for a key that is given twice, or that is both a leaf and a node.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self.tree = _tree_of(keys)

    def rich_print(self, depth: int = -1) -> None:
        """Prints the tree, sorted; with a positive `depth`, only so many levels."""
        print("\n".join([".", *_lines(self.tree, depth or -1)]))

    def update_node_name(self, old_name: str, new_name: str) -> None:
        """Moves a leaf or a subtree. Raises KeyError or ValueError, and then changes nothing."""
        keys = list(_keys_in(self.tree))
        moves = {
            key: new_name + key[len(old_name) :]
            for key in keys
            if f"{key}.".startswith(f"{old_name}.")
        }
        if not moves:
            raise KeyError(f"there is no key or node {old_name!r}")
        _refill(self.tree, _tree_of(moves.get(key, key) for key in keys))
