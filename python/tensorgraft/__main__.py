"""The command, with object stores and clusters. The native program hands over to it for those."""

import signal
import sys

from tensorgraft import _core


def main() -> None:
    # The command defers Ctrl-C by itself, where there is something to clear up.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_core.run_command(sys.argv[1:]))


if __name__ == "__main__":
    main()
