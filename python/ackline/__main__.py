"""The `ackline` command."""

import os
import signal
import sys
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    """Runs the command line, and ends the process with its status."""
    # The command handles signals itself, as it does when it is not started by Python.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os._exit(_native.command(["ackline", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
