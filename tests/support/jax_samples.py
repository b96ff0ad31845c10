"""Small Flax and Orbax checkpoints, written by the real libraries, as in samples.py.

Each function puts one into the working directory, and returns the path to open.
"""

import functools
import shutil
import tempfile
from pathlib import Path

from support.jax_judge import run_in_jax

UNREAD = shutil.ignore_patterns("_sharding", "array_metadatas", "commit_success.txt")


@functools.cache
def _all_samples():
    directory = tempfile.TemporaryDirectory()
    run_in_jax("orbax_files", directory.name, "tiny")
    return directory


def _copy(name):
    return shutil.copytree(Path(_all_samples().name, name), "m", ignore=UNREAD)


def flax():
    return shutil.copy(Path(_all_samples().name, "m.msgpack"), "m.msgpack")


def orbax_ocdbt():
    return _copy("ocdbt")


def orbax_zarr3():
    """In plain files, with two chunks in a shard."""
    return _copy("zarr3")


def orbax_uncompressed():
    """An OCDBT tree of several levels, in which neither the nodes nor the chunks are compressed."""
    return _copy("bare")


def orbax_old():
    """A msgpack tree, beside an array of gzip chunks of which some are not stored."""
    return _copy("old")
