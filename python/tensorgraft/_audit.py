"""What the audit of a plan finds. The fields are those of the commands' JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Check(NamedTuple):
    """One reason why a result may be wrong. `accept=kind` closes it."""

    kind: str
    tensors: list[str]  # Empty when it is about the whole job.
    message: str


class Option(NamedTuple):
    flags: list[str]  # Each is one flag of the command with its values, quoted for a shell.
    when: str  # When this option is the right one.


class Choice(NamedTuple):
    """A question that the files cannot answer."""

    tensors: list[str]
    question: str
    options: list[Option]


def audit_of(found: Mapping[str, Any]) -> tuple[list[Check], list[str], list[Choice]]:
    """The checks, the suggestions and the choices in the parsed JSON of a job."""
    choices = [
        Choice(each["tensors"], each["question"], [Option(**one) for one in each["options"]])
        for each in found["choices"]
    ]
    return [Check(**each) for each in found["checks"]], found["suggestions"], choices
