"""torch.distributed.checkpoint in one process, as a maker and a judge of folders."""

import contextlib
import tempfile
import warnings

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


@contextlib.contextmanager
def _alone():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        yield


def save(state, folder, *, zstd=False):
    writer = dcp.FileSystemWriter(folder, _extensions=[ZStandard()] if zstd else None)
    with _alone():
        dcp.save(state, storage_writer=writer, no_dist=True)


def load_into(state, folder):
    with _alone():
        dcp.load(state, checkpoint_id=folder, no_dist=True)
    return state


def metadata(folder):
    return dcp.FileSystemReader(folder).read_metadata()


def load(folder):
    """The nested state dict, as torch itself makes it from the folder alone."""
    metadata(folder)  # A missing one is then a FileNotFoundError.
    with tempfile.NamedTemporaryFile() as file, _alone():
        dcp_to_torch_save(folder, file.name)
        return torch.load(file.name, weights_only=False)


def chunks(folder):
    """The name, the start and the size of each chunk, in that order."""
    return sorted(
        (name, tuple(chunk.offsets), tuple(chunk.sizes))
        for name, item in metadata(folder).state_dict_metadata.items()
        for chunk in getattr(item, "chunks", [])
    )


def assert_same(ours, theirs):
    """Equal nesting, other values and tensors."""
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(*(t.contiguous().flatten().view(torch.uint8) for t in (ours, theirs)))
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, list):
        assert isinstance(ours, list)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs
