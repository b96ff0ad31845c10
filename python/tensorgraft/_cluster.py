"""Moves the tasks of a job to the workers of an executor. See src/engine/cluster.h."""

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

# Plans the job in a worker. Returns its task runner, and the job's identity as it is seen there.
Planner = Callable[[], tuple[_core.TaskRunner, str]]

_REPORT_SECONDS = 0.05
# These options belong to the driver, and are not sent to the workers.
_DRIVER_OPTIONS = ("executor", "progress")

_planning_lock = threading.Lock()
# The last job that this thread planned, and its runner, which serves all its tasks.
_last_job = threading.local()


@dataclass(frozen=True)
class _Job:
    key: bytes
    planner: bytes  # Pickled, since unpickling a checkpoint opens its files.
    identity: str
    directory: str


@contextlib.contextmanager
def _planning_in(directory: str) -> Iterator[None]:
    """Enters the driver's working directory, if this machine has it, and hides repeated notes."""
    with _planning_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.Note)
        own = os.getcwd()
        with contextlib.suppress(OSError):
            os.chdir(directory)
        try:
            yield
        finally:
            os.chdir(own)


def _work(job: _Job, message: str) -> str | errors.Error:
    """Runs one task in a worker. An error is returned, so that no executor wraps or retries it."""
    try:
        if getattr(_last_job, "key", None) != job.key:
            with _planning_in(job.directory):
                runner, identity = pickle.loads(job.planner)()
            if identity != job.identity:
                _core.worker_disagrees()
            _last_job.key, _last_job.runner = job.key, runner
        answer: str = _last_job.runner(message)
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
                    raise _without_file_prefix(answer)
                finished.append((numbers.pop(future), answer))
            yield finished
    finally:
        for future in numbers:
            future.cancel()


def _without_file_prefix(error: errors.Error) -> errors.Error:
    """Strips the file from the message, since the core will put it before the cause again."""
    error.args = (str(error).removeprefix(f"{error.file}: "),)
    return error


def cluster_of(executor: Executor, planner: Planner, identity: str) -> _core.Cluster:
    job = _Job(os.urandom(16), pickle.dumps(planner), identity, os.getcwd())
    return _core.cluster(functools.partial(_run, executor, job), identity)


def plan_command(words: list[str]) -> tuple[_core.TaskRunner, str]:
    """A function of the extension cannot be pickled, and this one can."""
    return _core.plan_tasks(words)


def _plan_call(request: bytes) -> tuple[_core.TaskRunner, str]:
    (plan, *arguments), identity = _unpickled(request)
    return plan(*arguments).task_runner(), identity


def _unpickled(request: bytes) -> tuple[Any, str]:
    """The call and its identity. Unpickling opens the call's checkpoint anew."""
    import hashlib

    call, files = _core.with_opened_files(lambda: pickle.loads(request))
    return call, hashlib.sha256(request + f"{files} {_core.version}".encode()).hexdigest()


def run_job(
    executor: Executor | None,
    plan: Callable[..., _core.PlannedSave | _core.PlannedExport],
    checkpoint: object,
    destination: str,
    options: Mapping[str, Any],
) -> Any:
    """Runs `plan(checkpoint, destination, options)`, by the executor's workers if there is one."""
    if executor is None:
        return plan(checkpoint, destination, options).run(None)
    sent = portable(options)
    job = plan(checkpoint, destination, {**options, **sent})
    request = pickle.dumps((plan, checkpoint, destination, sent))
    with _planning_in("."):
        identity = _unpickled(request)[1]
    return job.run(cluster_of(executor, functools.partial(_plan_call, request), identity))


def portable(options: Mapping[str, Any]) -> Any:
    """The options that workers need, in a form that can be pickled and read more than once."""

    def materialized(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | tuple)
        return list(value) if is_many else value  # type: ignore[call-overload]

    return {
        name: materialized(value) for name, value in options.items() if name not in _DRIVER_OPTIONS
    }
