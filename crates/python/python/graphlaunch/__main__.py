"""The `graphlaunch` command."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the command-line tool, and gives its exit status."""
    # The tool handles Ctrl-C itself, and a program that it traces must not inherit Python's signal settings.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _native.tool(["graphlaunch", *sys.argv[1:]], (sys.executable, ["-m", "graphlaunch"]))


if __name__ == "__main__":
    sys.exit(main())
