"""Moves the tasks of a job to the workers of an executor. src/tensor/cluster.h has the idea."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorgraft import _core, errors

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Makes the plan in a worker, and tells the identity of the request as it is seen there.
Rehearse = Callable[[], tuple[_core.Runner, str]]

_REPORT_SECONDS = 0.05
# Of the calling process alone.
_UNSENT = ("executor", "progress")

_rehearsing = threading.Lock()
_latest = threading.local()


@dataclass(frozen=True)
class _Job:
    key: bytes
    rehearse: bytes  # Pickled, since unpickling a checkpoint opens its files.
    identity: str
    directory: str


@contextlib.contextmanager
def _as_the_driver(directory: str) -> Iterator[None]:
    """In its working directory, if this machine has it, and without repeating its notes."""
    with _rehearsing, warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.Note)
        own = os.getcwd()
        with contextlib.suppress(OSError):
            os.chdir(directory)
        try:
            yield
        finally:
            os.chdir(own)


def _work(job: _Job, message: str) -> str | errors.Error:
    """In a worker. An error is returned, so that no executor wraps it or tries again."""
    try:
        if getattr(_latest, "key", None) != job.key:
            with _as_the_driver(job.directory):
                runner, identity = pickle.loads(job.rehearse)()
            if identity != job.identity:
                _core.worker_disagrees()
            _latest.key, _latest.runner = job.key, runner
        answer: str = _latest.runner(message)
        return answer
    except errors.Error as error:
        return error.with_traceback(None)


def _run(
    executor: Executor, job: _Job, messages: list[str]
) -> Generator[list[tuple[int, str]], None, None]:
    from concurrent.futures import FIRST_COMPLETED, wait

    numbers = {executor.submit(_work, job, text): number for number, text in enumerate(messages)}
    try:
        while True:
            finished = []
            for future in wait(numbers, _REPORT_SECONDS, FIRST_COMPLETED).done:
                if failure := future.exception():
                    cause = _core.without_credentials(str(failure).strip()).rstrip(".")
                    raise errors.InputOutputError(f"a worker failed: {cause}")
                if isinstance(answer := future.result(), errors.Error):
                    raise _for_the_core(answer)
                finished.append((numbers.pop(future), answer))
            yield finished
    finally:
        for future in numbers:
            future.cancel()


def _for_the_core(error: errors.Error) -> errors.Error:
    """The core puts the file before the cause again."""
    error.args = (str(error).removeprefix(f"{error.file}: "),)
    return error


def cluster_of(executor: Executor, rehearse: Rehearse, identity: str) -> _core.Cluster:
    job = _Job(os.urandom(16), pickle.dumps(rehearse), identity, os.getcwd())
    return _core.cluster(functools.partial(_run, executor, job), identity)


def rehearse_command(words: list[str]) -> tuple[_core.Runner, str]:
    return _core.rehearse_command(words)


def _rehearse_call(request: bytes) -> tuple[_core.Runner, str]:
    (tasks, *arguments), identity = _opened(request)
    return tasks(*arguments), identity


def _opened(request: bytes) -> tuple[Any, str]:
    """The call, and its identity."""
    import hashlib

    call, files = _core.with_opened_files(lambda: pickle.loads(request))
    return call, hashlib.sha256(request + f"{files} {_core.version}".encode()).hexdigest()


def cluster_for_call(
    executor: Executor, tasks: Callable[..., _core.Runner], *arguments: object
) -> _core.Cluster:
    """Each worker calls `tasks(*arguments)`, among which a checkpoint is opened anew."""
    request = pickle.dumps((tasks, *arguments))
    with _as_the_driver("."):
        identity = _opened(request)[1]
    return cluster_of(executor, functools.partial(_rehearse_call, request), identity)


def portable(options: Mapping[str, Any]) -> Any:
    """Options as they can be used twice, and pickled."""

    def kept(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | tuple)
        return list(value) if is_many else value  # type: ignore[call-overload]

    return {name: kept(value) for name, value in options.items() if name not in _UNSENT}
