"""Keyword arguments that several functions share. They are the command's flags."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from tensorgraft import _core

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Size = int | str
Globs = str | Iterable[str]
# "age=4,city=6", a list of such items, or widths by name.
Features = str | Iterable[str] | Mapping[str, int]
Framework = Literal["numpy", "torch"]


class JobOptions(TypedDict, total=False):
    threads: int  # 0, the default, is one for each core.
    max_memory: Size  # For the data buffers, such as "64MiB".
    progress: Callable[[int, int], object]  # Called with the bytes done and the total.


class SaveOptions(JobOptions, total=False):
    to: (
        Literal[
            "tf", "torch", "dcp", "safetensors", "npz", "keras", "hdf5", "onnx", "graphdef", "flax"
        ]
        | None
    )
    shard_size: Size | None
    ties: Literal["copy", "record"] | None
    weights_only: bool
    metadata: Mapping[str, str] | None  # Takes the place of the checkpoint's own.
    force: bool
    sync: bool
    dry_run: bool
    link: bool  # For TensorFlow: hard-link the data files of unchanged tensors.
    latest: bool  # For TensorFlow: make the output the latest checkpoint of a run.
    accept: Globs  # The checks to close, each as "KIND" or "KIND=GLOB".


class GraftOptions(JobOptions, total=False):
    edits: Iterable[Sequence[str]]  # Such as [("rename-prefix", "dnn/", "tower/")].
    rules: PathLike | None
    map: PathLike | Mapping[str, str] | None  # Target name to source name.
    exclude: Globs
    zero: Globs  # New weights that start at zero.
    only: Globs
    listed_only: bool
    resize: Globs
    vocab: Mapping[str, tuple[PathLike, PathLike]]  # By glob: the old vocabulary and the new.
    vocab_offset: int | Mapping[str, int]  # The rows before the first token; or those by glob.
    features: Mapping[str, tuple[Features, Features]]  # By glob: the old blocks and the new.
    partition_strategy: Globs | Mapping[str, str]  # "div" or "mod"; or those by glob.
    ftrl: Sequence[float]  # The learning rate, L1 and L2 of the new optimizer.
    resume: bool
    auto: bool  # After `edits`, apply those that `match` is sure of.
    fill: Globs | Mapping[str, str]  # "auto", "zeros", "init" or "mean"; or those by glob.
    include_global_step: bool
    partial: bool
    accept: Globs  # The checks to close, each as "KIND" or "KIND=GLOB".


def check_names(options: Mapping[str, object], known: Any) -> None:
    for name in options.keys() - known.__optional_keys__:
        choices = ", ".join(sorted(known.__optional_keys__))
        raise TypeError(f"unexpected keyword argument {name!r}; the options are {choices}")


def size_of(size: Size | None) -> int | None:
    return None if size is None else _core.parse_size(str(size))


def listed(globs: Globs | None) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs or ())


def assigned(values: int | Globs | Mapping[str, object] | None) -> list[str]:
    """The items of an option that takes `VALUE` or `KEY=VALUE`."""
    if isinstance(values, Mapping):
        return [f"{key}={value}" for key, value in values.items()]
    return [str(values)] if isinstance(values, int) else listed(values)


def job_of(options: JobOptions, known: Any = JobOptions) -> _core.Job:
    """`known` is the class of all the options that the caller takes."""
    check_names(options, known)
    memory = size_of(options.get("max_memory"))
    return _core.job(options.get("threads") or 0, memory, options.get("progress"))


def save_options_of(options: SaveOptions) -> _core.SaveOptions:
    return _core.save_options(
        format=options.get("to") or "",
        shard_size=size_of(options.get("shard_size")) or 0,
        ties=options.get("ties"),
        weights_only=bool(options.get("weights_only")),
        force=bool(options.get("force")),
        sync=bool(options.get("sync", True)),
        dry_run=bool(options.get("dry_run")),
        job=job_of(options, SaveOptions),
        link=bool(options.get("link")),
        latest=bool(options.get("latest")),
        accept=listed(options.get("accept")),
    )


def edit_of(words: Sequence[str]) -> _core.Edit:
    if isinstance(words, str):
        raise TypeError(
            f"an edit is a sequence of words, such as ('drop', 'head.*'), not {words!r}"
        )
    return _core.Edit(words[0].removeprefix("--").replace("_", "-"), words[1:])


def name_map_of(names: PathLike | Mapping[str, str] | None) -> list[_core.NamePair]:
    if isinstance(names, Mapping):
        return [_core.NamePair(target, source) for target, source in names.items()]
    if names is None:
        return []
    return _core.read_name_map(os.fsdecode(names))


def graft_options_of(options: GraftOptions) -> _core.GraftOptions:
    core = _core.GraftOptions()
    core.job = job_of(options, GraftOptions)
    edits = list(options.get("edits", ()))
    if (rules := options.get("rules")) is not None:
        edits.append(("rules", os.fsdecode(rules)))
    core.edits = [edit_of(words) for words in edits]
    core.map = name_map_of(options.get("map"))
    core.exclude = listed(options.get("exclude"))
    core.only = listed(options.get("only"))
    core.resize = listed(options.get("resize"))
    core.vocab = [
        _core.VocabularyChange(glob, os.fsdecode(old), os.fsdecode(new))
        for glob, (old, new) in options.get("vocab", {}).items()
    ]
    core.accept = listed(options.get("accept"))
    core.resume = bool(options.get("resume"))
    core.infer_edits = bool(options.get("auto"))
    core.fill = assigned(options.get("fill"))
    core.vocab_offset = assigned(options.get("vocab_offset"))
    core.partition_strategy = assigned(options.get("partition_strategy"))
    core.features = [
        _core.FeatureChange(glob, ",".join(assigned(old)), ",".join(assigned(new)))
        for glob, (old, new) in options.get("features", {}).items()
    ]
    core.zero = listed(options.get("zero"))
    core.ftrl = ",".join(map(str, options.get("ftrl", ())))
    core.listed_only = bool(options.get("listed_only"))
    core.include_global_step = bool(options.get("include_global_step"))
    core.partial = bool(options.get("partial"))
    return core
