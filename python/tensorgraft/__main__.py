"""The command, for what the native program hands over: stores, clusters and configs as targets."""

import contextlib
import functools
import signal
import sys

from tensorgraft import _core
from tensorgraft._cluster import cluster_of, plan_command
from tensorgraft._ray import RayExecutor


def main() -> None:
    # The command defers Ctrl-C by itself, where there is something to clear up.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = sys.argv[1:]
    with contextlib.ExitStack() as stack:

        def connect(address: str, identity: str) -> _core.Cluster:
            executor = stack.enter_context(RayExecutor(address))
            return cluster_of(executor, functools.partial(plan_command, words), identity)

        code = _core.run_command(words, connect)
    sys.exit(code)


if __name__ == "__main__":
    main()
