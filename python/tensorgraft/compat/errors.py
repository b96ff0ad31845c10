"""The classes of `tf.errors` that reading a checkpoint raises."""

from __future__ import annotations

from typing import Any

UNKNOWN = 2
INVALID_ARGUMENT = 3
NOT_FOUND = 5
UNIMPLEMENTED = 12
INTERNAL = 13
DATA_LOSS = 15


class OpError(Exception):
    """The base of the others, and itself what a failure of the operating system raises."""

    error_code = UNKNOWN

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int | None = None) -> None:
        super().__init__(node_def, op, message, error_code)
        self.node_def = node_def
        self.op = op
        self.message = message
        if type(self) is OpError and error_code is not None:
            self.error_code = error_code

    def __str__(self) -> str:
        return self.message


class InvalidArgumentError(OpError):
    error_code = INVALID_ARGUMENT


class NotFoundError(OpError):
    error_code = NOT_FOUND


class UnimplementedError(OpError):
    error_code = UNIMPLEMENTED


class InternalError(OpError):
    error_code = INTERNAL


class DataLossError(OpError):
    error_code = DATA_LOSS
