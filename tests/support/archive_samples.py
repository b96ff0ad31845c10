"""Small archives, pickles and .pt2 files, written into the working directory.

Each function without arguments returns the path to open, and leaves no other file.
"""

import gzip
import io
import pickle
import tarfile
import zipfile
from pathlib import Path

import joblib
import numpy as np
import safetensors.numpy
import torch

from support.arrays import counting

ARRAYS = {"w": counting(3, 2), "b": np.arange(1, 4)}
# Long enough to stay in the file.
NESTED = {"model": {"w": counting(9, 8).T, "b": np.arange(1, 4)}, "note": "a"}


def write_tar(path, files, mode="w", dialect=tarfile.PAX_FORMAT):
    """`files` maps names to bytes, or to the text of a symbolic link."""
    with tarfile.open(path, mode, format=dialect) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_zip(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def written(path, content):
    Path(path).write_bytes(content)
    return path


def torch_bytes(arrays, **options):
    stream = io.BytesIO()
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, stream, **options)
    return stream.getvalue()


def tar():
    write_tar("m.tar", {"./top/m.safetensors": safetensors.numpy.save(ARRAYS)})
    # Without the padding to 10 KiB that follows the two blocks of the end.
    return written("m.tar", Path("m.tar").read_bytes()[:2048])


def tar_gz():
    return write_tar("m.nemo", {"m.ckpt": torch_bytes(ARRAYS), "é.yaml": b"a: 1"}, "w:gz")


def zip_stored():
    return write_zip("m.zip", {"m.safetensors": safetensors.numpy.save(ARRAYS)})


def zip_deflated():
    files = {"top/m.safetensors": safetensors.numpy.save(ARRAYS), "top/README.md": b"a"}
    return write_zip("m.zip", files, zipfile.ZIP_DEFLATED)


def gzip_in_two_members():
    content = safetensors.numpy.save(ARRAYS)
    return written("m.gz", gzip.compress(content[:130]) + gzip.compress(content[130:]))


def pickle_0():
    return written("m.pkl", pickle.dumps(NESTED, 0))


def pickle_2():
    return written("m.pkl", pickle.dumps(NESTED, 2))


def pickle_5():
    return written("m.pkl", pickle.dumps(NESTED, 5))


def pickle_of_torch():
    return written("m.pkl", pickle.dumps({"w": torch.from_numpy(ARRAYS["w"])}, 2))


def joblib_plain():
    joblib.dump([ARRAYS["w"], np.array([ARRAYS["b"], None], object)], "m.joblib")
    return "m.joblib"


def joblib_zlib():
    joblib.dump(ARRAYS, "m.joblib", compress=3)
    return "m.joblib"


def paddle():
    """As paddle.save() cuts up a large array under protocol 2."""
    flat = ARRAYS["w"].ravel()
    state = {
        "fc.weight@@.0": flat[:4],
        "fc.weight@@.1": flat[4:],
        "fc.bias": np.array([0x3F80, 0xC000], np.uint16),
        "StructuredToParameterName@@": {"fc.weight": "linear_0.w_0", "fc.bias": "linear_0.b_0"},
        "UnpackBigParamInfor@@": {
            "fc.weight": {"OriginShape": (3, 2), "slices": ["fc.weight@@.0", "fc.weight@@.1"]}
        },
    }
    return written("m.pdparams", pickle.dumps(state, 2))


def npy_of_objects():
    np.save("m.npy", ARRAYS)
    return "m.npy"


def npz_of_objects():
    np.savez_compressed("m.npz", params=ARRAYS)
    return "m.npz"


def pt2():
    """Without the graph and the sample inputs, which are most of the file and are never read."""
    stream = io.BytesIO()
    torch.export.save(torch.export.export(torch.nn.Linear(2, 1), (torch.ones(2),)), stream)
    with zipfile.ZipFile(stream) as archive:
        kept = [name for name in archive.namelist() if "weights" in name or "format" in name]
        return write_zip("m.pt2", {name: archive.read(name) for name in kept})


CHECKSUMMED = [
    tar_gz,
    zip_stored,
    zip_deflated,
    gzip_in_two_members,
    joblib_zlib,
    npz_of_objects,
    pt2,
]
UNCHECKED = [
    tar,
    pickle_0,
    pickle_2,
    pickle_5,
    pickle_of_torch,
    joblib_plain,
    paddle,
    npy_of_objects,
]
