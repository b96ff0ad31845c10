"""Move trained weights from any checkpoint into any model.

>>> import tensorgraft as tg
>>> checkpoint = tg.open("run7/")
>>> checkpoint.strip_prefix("module.").cast("bf16").save("model.safetensors")
>>> tg.restore(model, "model.safetensors", exclude="head.*")
"""

from tensorgraft import _core, embeddings
from tensorgraft._audit import Check, Choice
from tensorgraft._checkpoint import Checkpoint, SaveResult, load, open, save
from tensorgraft._graft import Graft, GraftedTensor, GraftError, graft
from tensorgraft._inspect import (
    Change,
    Diff,
    Problem,
    Statistics,
    Verification,
    average,
    diff,
    other_values,
    report,
    salvage,
    show,
    stats,
    verify,
)
from tensorgraft._match import Match, MatchChoice, MatchedPair, match
from tensorgraft._port import ComparedLayer, Comparison, Port, compare, port
from tensorgraft._ray import RayExecutor
from tensorgraft._restore import restore
from tensorgraft._tensor import DType, Tensor
from tensorgraft.errors import (
    AlreadyExistsError,
    CheckError,
    DataLossError,
    Error,
    InputOutputError,
    InvalidArgumentError,
    LimitExceededError,
    MissingFileError,
    Note,
    NotFoundError,
    UnimplementedError,
    UnknownTensorError,
)

__version__ = _core.version

__all__ = [
    "AlreadyExistsError",
    "Change",
    "Check",
    "CheckError",
    "Checkpoint",
    "Choice",
    "ComparedLayer",
    "Comparison",
    "DType",
    "DataLossError",
    "Diff",
    "Error",
    "Graft",
    "GraftError",
    "GraftedTensor",
    "InputOutputError",
    "InvalidArgumentError",
    "LimitExceededError",
    "Match",
    "MatchChoice",
    "MatchedPair",
    "MissingFileError",
    "NotFoundError",
    "Note",
    "Port",
    "Problem",
    "RayExecutor",
    "SaveResult",
    "Statistics",
    "Tensor",
    "UnimplementedError",
    "UnknownTensorError",
    "Verification",
    "__version__",
    "average",
    "compare",
    "diff",
    "embeddings",
    "graft",
    "load",
    "match",
    "open",
    "other_values",
    "port",
    "report",
    "restore",
    "salvage",
    "save",
    "show",
    "stats",
    "verify",
]
