from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any

from tensorgraft import _core, errors

# How many times a task is run again when its worker or its node dies.
_RETRIES = 5


def _call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


class RayExecutor(Executor):
    """Runs calls as the tasks of a Ray cluster, for the `executor` of `save` and `export`.

    Unless the program has called `ray.init`, the first task connects to `address`, and `shutdown`
    disconnects. `options` are Ray's for each task, such as `num_cpus=2`.
    """

    def __init__(self, address: str = "auto", **options: Any) -> None:
        self._address, self._options = address, {"max_retries": _RETRIES, **options}
        self._remote: Any = None
        self._has_connected = False

    def _connect(self) -> Any:
        try:
            import ray
        except ImportError:
            raise errors.UnimplementedError(
                "Ray is not installed. Install it with: pip install 'tensorgraft[ray]'"
            ) from None
        if not ray.is_initialized():
            try:
                ray.init(self._address, logging_level="error", log_to_driver=False)
            except Exception as error:
                message = f"cannot reach the Ray cluster at {self._address} ({error})"
                raise errors.InputOutputError(_core.without_credentials(message)) from None
            self._has_connected = True
        return ray.remote(**self._options)(_call)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self._remote = self._remote or self._connect()
        import ray

        task = self._remote.remote(fn, *args, **kwargs)
        future: Future[Any] = Future()

        def settle(ended: Future[Any]) -> None:
            if future.set_running_or_notify_cancel():
                failure = ended.exception()
                future.set_exception(failure) if failure else future.set_result(ended.result())

        def give_up(_: object) -> None:
            if future.cancelled():
                with suppress(Exception):
                    ray.cancel(task)

        task.future().add_done_callback(settle)
        future.add_done_callback(give_up)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._has_connected:
            import ray

            ray.shutdown()
        self._remote, self._has_connected = None, False
