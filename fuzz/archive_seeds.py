"""The first inputs of the targets `archives` and `pickles`. Each is one whole file."""

import gzip
import pickle
import tarfile

import ml_dtypes
import numpy as np
import torch
from packing import content_of, without_checksums

from support import archive_samples as samples


def linked_tar(dialect: int) -> bytes:
    files = {"a/" + "b" * 110: content_of(samples.pickle_5), "m.pkl": "a/../a/" + "b" * 110}
    return content_of(lambda: samples.write_tar("m.tar", files, dialect=dialect))[:5120]


def archive_seeds() -> list[bytes]:
    plain = [samples.tar, samples.tar_gz, samples.gzip_in_two_members, samples.joblib_zlib]
    zips = [samples.zip_stored, samples.zip_deflated]
    nested = {"m.tar": content_of(samples.tar)}
    return [
        *map(content_of, plain),
        *(without_checksums(content_of(write)) for write in zips),
        *map(linked_tar, [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
        without_checksums(content_of(lambda: samples.write_zip("m.zip", nested))),
        # Stored blocks leave the content open to mutation, and without a trailer none is checked.
        gzip.compress(content_of(samples.tar), compresslevel=0)[:-8],
    ]


def pickle_seeds() -> list[bytes]:
    plain = [write for write in samples.UNCHECKED if write is not samples.tar]
    others = {"k" * 300: np.ones(2, ml_dtypes.bfloat16), "m": torch.nn.Linear(9, 9)}
    return [
        *map(content_of, plain),
        *(without_checksums(content_of(write)) for write in (samples.npz_of_objects, samples.pt2)),
        pickle.dumps(others, 4),
        pickle.dumps(samples.NESTED, 1) * 2,
    ]
