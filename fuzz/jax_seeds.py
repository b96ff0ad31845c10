"""The first inputs of the targets `flax` and `orbax`. folder.h gives their form."""

import json
from collections.abc import Callable
from pathlib import Path

from packing import in_scratch, joined

from support import jax_samples

Files = dict[str, bytes]


def files_of(write: Callable[[], str]) -> Files:
    def read() -> Files:
        write()
        return {
            str(file): file.read_bytes() for file in sorted(Path().rglob("*")) if file.is_file()
        }

    return in_scratch(read)


def as_input(first: str, files: Files) -> bytes:
    parts = [(first, b""), *files.items()]
    return joined((name.encode(), content) for name, content in parts)


def below(folder: str, files: Files) -> Files:
    return {folder + name.removeprefix("m/"): content for name, content in files.items()}


def without_index_checksum(files: Files) -> Files:
    """So that a change to the index of a zarr 3 shard gets past it."""
    return {
        name: content[:-4] if "/c/" in name else content.replace(b',{"name":"crc32c"}', b"")
        for name, content in files.items()
    }


def jax_seeds() -> dict[str, list[bytes]]:
    tree = files_of(jax_samples.flax)["m.msgpack"]
    index = json.dumps({"weight_map": {"params/w": "a.msgpack"}}).encode()
    bare = files_of(jax_samples.orbax_uncompressed)
    zarr3 = without_index_checksum(files_of(jax_samples.orbax_zarr3))
    items = [bare, zarr3, files_of(jax_samples.orbax_ocdbt), files_of(jax_samples.orbax_old)]
    step = {"1/_CHECKPOINT_METADATA": b'{"item_handlers": {"a": "PyTreeHandler"}}'}
    return {
        "flax": [
            tree,
            as_input(".", {"checkpoint_1": tree}),
            as_input(".", {"flax_model.msgpack.index.json": index, "a.msgpack": tree}),
        ],
        "orbax": [
            *(as_input(".", below("", files)) for files in items),
            as_input(".", step | below("1/a/", bare) | below("1/b/", zarr3)),
        ],
    }
