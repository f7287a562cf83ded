"""The `dreamc` command."""

import signal
import sys

from ._core import run_command


def main() -> None:
    # Ctrl-C ends the command, unless whoever started it had that ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    run_command(["dreamc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
