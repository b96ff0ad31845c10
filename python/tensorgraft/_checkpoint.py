from __future__ import annotations

import functools
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tensorgraft import _arrays, _core, _inputs, errors
from tensorgraft._audit import Check
from tensorgraft._cluster import run_job
from tensorgraft._live_tensorflow import TensorFlowVariables
from tensorgraft._live_torch import (
    config_of,
    is_plain_module,
    known_tables,
    state_of,
    with_looked_up_rows,
)
from tensorgraft._options import (
    Framework,
    Globs,
    JobOptions,
    PathLike,
    SaveOptions,
    edit_of,
    job_of,
    listed,
    save_options_of,
)
from tensorgraft._tensor import DType, Tensor, dtype_name

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Unpack

# A path, a Checkpoint, a mapping of names to arrays or tensors, a torch module or a Keras model.
Source = Any
Sizes = int | str | Sequence[int | None]
# The sides of a grid, as `(14, 14)` or "14x14", or the length of a sequence.
Grid = int | str | Sequence[int]
Edits = tuple[Sequence[str], ...]
# A path, or a call that can be pickled.
Origin = str | Callable[[], "Checkpoint"]


@dataclass(frozen=True)
class SaveResult:
    """What `save` wrote. `path` is what to open, and `notes` what the format could not hold."""

    format: str
    path: str
    files: list[str]
    tensors: int
    bytes: int
    notes: list[str]
    checks: list[Check] = field(default_factory=list)  # Empty: an open check raises CheckError.
    update_lost: float | None = None  # The share of an adapter's update that rounding lost.


class Checkpoint(Mapping[str, Tensor]):
    """A read-only mapping of names to lazy tensors.

    Each edit returns a new checkpoint and reads nothing. An edit that matches nothing raises
    NotFoundError, and two tensors landing on one name raise InvalidArgumentError.
    """

    __slots__ = ("_core", "_history")

    # Compare by identity, since comparing values would mean reading them.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self, core: _core.Checkpoint, history: tuple[Origin, list[Edits]] | None = None
    ) -> None:
        self._core = core
        self._history = history

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise errors.UnknownTensorError(f"a tensor's name is a string, not {name!r}")
        try:
            return Tensor(self._core, self._core.at(name))
        except errors.NotFoundError as error:
            raise errors._as(errors.UnknownTensorError, error) from None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._core.has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._core.names())

    def __len__(self) -> int:
        return len(self._core)

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close: files close when their last tensor is gone."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as its path and edits, so that a worker process opens the files itself."""
        if self._history is None:
            raise TypeError("only a checkpoint that was opened from a path can be pickled")
        return _reopen, self._history

    def __repr__(self) -> str:
        where = f" {self.path!r} ({self.format or 'spec'})," if self.path else ""
        return f"<Checkpoint{where} {len(self):,} tensor{'s' * (len(self) != 1)}>"

    def _repr_html_(self) -> str:
        return self._core.html()

    @property
    def path(self) -> str:
        return self._core.path

    @property
    def format(self) -> str:
        """Such as "tf", "torch" or "safetensors". Empty when it came from no file."""
        return self._core.format

    @property
    def metadata(self) -> dict[str, str]:
        return self._core.metadata

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self._core.shapes()

    def dtypes(self) -> dict[str, DType]:
        return {name: tensor.dtype for name, tensor in self.items()}

    def ls(self, *globs: str, sha256: bool = False, **options: Unpack[JobOptions]) -> str:
        """What `tensorgraft ls` prints."""
        return self._core.listing(globs, sha256, False, job_of(options))

    def spec(self, *globs: str, sha256: bool = False, **options: Unpack[JobOptions]) -> Any:
        """What `tensorgraft ls --json` prints, parsed."""
        return json.loads(self._core.listing(globs, sha256, True, job_of(options)))

    def tree(self, depth: int | None = None, *, fold: bool = True) -> str:
        """What `tensorgraft tree` prints."""
        return self._core.tree(depth, fold)

    def root(self, node: str) -> Checkpoint:
        """Keeps that subtree and makes it the root."""
        return self.edit(("root", node))

    def rename_prefix(self, old: str, new: str) -> Checkpoint:
        """Replaces leading text. An empty `old` adds a prefix."""
        return self.edit(("rename-prefix", old, new))

    def strip_prefix(self, old: str) -> Checkpoint:
        """Cuts leading text."""
        return self.edit(("strip-prefix", old))

    def unwrap(self) -> Checkpoint:
        """Removes the segments that wrappers add, such as `module` and `_orig_mod`."""
        return self.edit(("unwrap",))

    def move(self, old: str, new: str) -> Checkpoint:
        """Moves a tensor, or a node with all below it."""
        return self.edit(("move", old, new))

    def sub(self, regex: str, text: str) -> Checkpoint:
        r"""Replaces every match in every name. `\1` or `$1` is a group."""
        return self.edit(("sub", regex, text))

    def rename(self, pattern: str, template: str) -> Checkpoint:
        """Renames what a pattern matches, as in `rename("h.{i}.*", "layers.{i+1}.*")`."""
        return self.edit(("rename", pattern, template))

    def copy(self, pattern: str, template: str) -> Checkpoint:
        """Adds a copy of each match under a new name."""
        return self.edit(("copy", pattern, template))

    def keep(self, glob: str, *more: str) -> Checkpoint:
        """Keeps only the tensors and other values that a glob matches, and their companions."""
        return self.edit(*(("keep", each) for each in (glob, *more)))

    def drop(self, glob: str, *more: str) -> Checkpoint:
        """Removes the tensors that the globs match, with their slots, averages and scales."""
        return self.edit(*(("drop", each) for each in (glob, *more)))

    def drop_optimizer(self) -> Checkpoint:
        """Removes slots and optimizer counters."""
        return self.edit(("drop-optimizer",))

    def cast(self, dtype: object, glob: str | None = None) -> Checkpoint:
        """Casts the floating tensors that `glob` matches; without one, the floating weights.

        Reading or saving the result raises if the cast destroys values.
        """
        name = dtype if isinstance(dtype, str) else dtype_name(dtype)
        return self.edit(("cast", name if glob is None else f"{glob}={name}"))

    def dequantize(self, dtype: object) -> Checkpoint:
        """Replaces quantized weights and their scales by floats of that dtype."""
        return self.edit(("dequantize", dtype if isinstance(dtype, str) else dtype_name(dtype)))

    def transpose(self, pattern: str) -> Checkpoint:
        """Swaps the last two axes."""
        return self.edit(("transpose", pattern))

    def permute(self, pattern: str, axes: Sequence[int]) -> Checkpoint:
        """Reorders the axes, as `numpy.transpose` does."""
        return self.edit(("permute", pattern, _sizes_text(axes)))

    def reshape(self, pattern: str, shape: Sizes) -> Checkpoint:
        """Gives the same values another shape. One size may be -1, and None keeps a size."""
        return self.edit(("reshape", pattern, _sizes_text(shape)))

    def slice(self, pattern: str, index: object) -> Checkpoint:
        """Keeps a part, given as "0:4,:" or as `numpy.s_[0:4, :]`."""
        return self.edit(("slice", pattern, _index_text(index)))

    def resize(self, pattern: str, shape: Sizes) -> Checkpoint:
        """Cuts each axis at its end, or pads it with zeros. None keeps a size."""
        return self.edit(("resize", pattern, _sizes_text(shape)))

    def split(self, pattern: str, axis: int, template: str, *, groups: int = 1) -> Checkpoint:
        """Cuts into parts, as in `split("h.{i}.qkv.w", 0, "h.{i}.{q,k,v}.w")`.

        With `groups`, the tensor holds a share of each part for each head or group of heads.
        """
        return self.edit(("split", pattern, _axis_text(axis, groups), template))

    def concat(self, pattern: str, axis: int, template: str, *, groups: int = 1) -> Checkpoint:
        """Joins parts, as in `concat("h.{i}.{q,k,v}.w", 0, "h.{i}.qkv.w")`, or by `groups`."""
        return self.edit(("concat", pattern, _axis_text(axis, groups), template))

    def stack(self, pattern: str, axis: int, template: str) -> Checkpoint:
        """Joins along a new axis, as in `stack("experts.{e}.w", 0, "experts.w")`."""
        return self.edit(("stack", pattern, str(axis), template))

    def unstack(self, pattern: str, axis: int, template: str) -> Checkpoint:
        """Takes an axis apart, as in `unstack("experts.w", 0, "experts.{e}.w")`."""
        return self.edit(("unstack", pattern, str(axis), template))

    def rotary(
        self,
        pattern: str,
        heads: int,
        layout: str,
        *,
        size: int | None = None,
        axis: int | None = None,
    ) -> Checkpoint:
        """Reorders each head's rows into the layout "pairs" or "halves", from the other.

        Only the first `size` rows of each head rotate. A kernel has its heads on `axis=-1`.
        """
        before = "" if axis is None else f"{axis}/"
        after = "" if size is None else f":{size}"
        return self.edit(("rotary", pattern, f"{before}{heads}{after}", layout))

    def interpolate(self, pattern: str, old: Grid, new: Grid) -> Checkpoint:
        """Resamples a table of positions bicubically, as from `(14, 14)` to `(24, 24)`."""
        return self.edit(("interpolate", pattern, _grid_text(old), _grid_text(new)))

    def repartition(self, pattern: str, parts: int, old: str, new: str) -> Checkpoint:
        """Stores TensorFlow tables in `parts` partitions. The strategies are "div" or "mod"."""
        return self.edit(("repartition", pattern, str(parts), old, new))

    def with_(self, path: PathLike, prefix: str) -> Checkpoint:
        """Adds the tensors of another checkpoint, with `prefix` before their names."""
        return self.edit(("with", _absolute(os.fsdecode(path)), prefix))

    def compute(self, template: str, expression: str) -> Checkpoint:
        """Makes or replaces tensors, as in `compute("*", "[*] + 0.5 * ([b.*] - [*])")`."""
        return self.edit(("compute", template, expression))

    def lora(self, adapter: PathLike, *, alpha: float | None = None) -> Checkpoint:
        """Merges a PEFT folder or a kohya file. `alpha` stands in for the adapter's own."""
        return self.edit(*_alpha_edits(alpha), ("lora", _absolute(os.fsdecode(adapter))))

    def fold(self, *, alpha: float | None = None) -> Checkpoint:
        """Makes plain weights of unmerged adapters, weight norm and pruning masks."""
        return self.edit(*_alpha_edits(alpha), ("fold",))

    def rules(self, path: PathLike) -> Checkpoint:
        """Applies a rules file."""
        return self.edit(("rules", _absolute(os.fsdecode(path))))

    def edit(self, *edits: Sequence[str]) -> Checkpoint:
        """Applies edits in the words of a rules file, such as `("move", "a", "b")`."""
        edited = self._core.edited([edit_of(words) for words in edits])
        errors._warn(edited.notes[len(self._core.notes) :])
        return Checkpoint(edited, self._history and (self._history[0], [*self._history[1], edits]))

    def load(
        self, framework: Framework = "numpy", *, accept: Globs = (), **options: Unpack[JobOptions]
    ) -> dict[str, Any]:
        """Reads every tensor, in parallel, into arrays that own their memory.

        Tied names share one array. See `Tensor.numpy` for how each dtype comes. Raises
        CheckError while an edit has left a check open, unless `accept` closes it.
        """
        self._core.audit_read(None, listed(accept))
        entries = [self._core.at(name) for name in self]
        distinct = {entry.tie or entry.name: entry.tensor for entry in entries}
        arrays = _arrays.read(list(distinct.values()), framework, job_of(options))
        by_key = dict(zip(distinct, arrays, strict=True))
        return {entry.name: by_key[entry.tie or entry.name] for entry in entries}

    def save(
        self, path: PathLike, *, executor: Executor | None = None, **options: Unpack[SaveOptions]
    ) -> SaveResult:
        """Writes the checkpoint, whole or not at all, in constant memory.

        The format is `to`, else that of a telling extension, else its own. An existing output is
        replaced only with `force=True`. What the format cannot hold gives a `Note` warning.
        With an `executor`, its workers open the files themselves, and each writes one shard.
        """
        done = run_job(executor, _plan_save, self, os.fsdecode(path), options)
        errors._warn(done.notes)
        return SaveResult(
            done.format,
            done.path,
            done.files,
            done.tensors,
            done.bytes,
            done.notes,
            [],
            done.update_lost,
        )


def _alpha_edits(alpha: float | None) -> Edits:
    return () if alpha is None else (("lora-alpha", str(alpha)),)


def _axis_text(axis: int, groups: int) -> str:
    return str(axis) if groups == 1 else f"{axis}/{groups}"


def _grid_text(grid: Grid) -> str:
    return _sizes_text(grid).replace(",", "x")


def _sizes_text(sizes: Sizes) -> str:
    if not isinstance(sizes, Iterable) or isinstance(sizes, str):
        return str(sizes)
    return ",".join("_" if size is None else str(size) for size in sizes)


def _index_text(index: Any) -> str:
    if isinstance(index, tuple):
        return ",".join(map(_index_text, index))
    if isinstance(index, slice):
        bounds = index.start, index.stop, index.step
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    if isinstance(index, str):
        return index
    return "..." if index is ... else str(operator.index(index))


def _plan_save(checkpoint: Checkpoint, path: str, options: SaveOptions) -> _core.PlannedSave:
    metadata = options.get("metadata")
    core = checkpoint._core if metadata is None else checkpoint._core.with_metadata(dict(metadata))
    return _core.plan_save(core, path, save_options_of(options))


def _absolute(path: str) -> str:
    return path if _core.is_url(path) or _core.is_cached_model(path) else os.path.abspath(path)


def _reopening_path(core: _core.Checkpoint, given: str) -> str:
    """The path by which another process opens it, with the credentials of the `given` URL."""
    _, login, tail = _core.split_url(given)
    return _absolute(core.path).replace("://", f"://{login}", 1) + tail


def _reopen(origin: Origin, steps: list[Edits]) -> Checkpoint:
    checkpoint = open(origin) if isinstance(origin, str) else origin()
    for edits in steps:
        checkpoint = checkpoint.edit(*edits)
    return checkpoint


def open(source: Source) -> Checkpoint:
    """Opens a checkpoint of any format, reading only its index and running no code from it.

    `source` is any path that the command takes. It may also be a mapping of names to NumPy arrays
    or torch tensors, a torch module or a Keras model; the checkpoint then refers to their memory.
    """
    if isinstance(source, Checkpoint):
        return source
    if _inputs.is_keras_model(source):
        return Checkpoint(TensorFlowVariables(source, None, random_state=False).checkpoint())
    if _inputs.is_torch_module(source):
        return _of_module(source, state_of(source))
    if isinstance(source, Mapping):
        return Checkpoint(_inputs.checkpoint_of(source))
    core, place = _open_path(os.fsdecode(source), _core.Checkpoint.open)
    return Checkpoint(core, (place, []))


def _of_module(module: Any, tensors: Mapping[str, Any]) -> Checkpoint:
    core = _inputs.checkpoint_of(tensors, config_of(module))
    return Checkpoint(core.with_known_tables(known_tables(module, tensors)))


def open_for_serving(source: Source) -> Checkpoint:
    """Like `open`, but the tables of a live torch module have the rows that its lookups give."""
    if not is_plain_module(source):
        return open(source)
    return _of_module(source, with_looked_up_rows(source, state_of(source)))


def open_target(target: Source, source: Checkpoint) -> Checkpoint:
    """Like `open`, but a config alone stands for its model. `source` may name its class."""
    if not isinstance(target, str | bytes | os.PathLike):
        return open(target)
    core, place = _open_path(os.fsdecode(target), lambda at: _core.open_target(at, source._core))
    return Checkpoint(core, (functools.partial(open_target, place, source), []))


def _open_path(
    path: str, opener: Callable[[str], _core.Checkpoint]
) -> tuple[_core.Checkpoint, str]:
    try:
        core = opener(path)
    except errors.NotFoundError as error:
        raise errors._as(errors.MissingFileError, error) from None
    errors._warn(core.notes)
    return core, _reopening_path(core, path)


def load(
    source: Source, framework: Framework = "numpy", **options: Unpack[JobOptions]
) -> dict[str, Any]:
    """`open(source).load(framework)`: a dict of arrays that own their memory."""
    return open(source).load(framework, **options)


def save(
    tensors: Source,
    path: PathLike,
    *,
    executor: Executor | None = None,
    **options: Unpack[SaveOptions],
) -> SaveResult:
    """`open(tensors).save(path)`: writes arrays or tensors, contiguous or not."""
    return open(tensors).save(path, executor=executor, **options)
