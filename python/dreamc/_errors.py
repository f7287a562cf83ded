"""The package's exceptions."""

import signal
import threading


class CompileError(Exception):
    """A program that the compiler refuses. The message is what a terminal would show."""

    __module__ = "dreamc"

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of the package's own frames.
        return str(self).splitlines()


class GpuError(RuntimeError):
    """A device could not do what was asked."""

    __module__ = "dreamc"


def is_interruptible() -> bool:
    """Whether Ctrl-C would raise `KeyboardInterrupt` in this thread."""
    return threading.current_thread() is threading.main_thread() and (
        signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
