import os
import pathlib
import signal
import warnings
from collections.abc import Callable, Iterator

import dreamc
import pytest


@pytest.fixture(scope="module", params=["cpu", "vulkan"])
def load_on_each_device(request: pytest.FixtureRequest) -> Callable[[pathlib.Path], dreamc.Module]:
    """Outside of CI, it skips the tests for a device that is missing."""

    def load(path: pathlib.Path) -> dreamc.Module:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return dreamc.load(path, device=request.param)
            except dreamc.GpuError as error:
                if "CI" in os.environ:
                    raise
                raise pytest.skip.Exception(str(error)) from None

    return load


@pytest.fixture(scope="session", autouse=True)
def hears_ctrl_c() -> Iterator[None]:
    """A shell starts a background job with Ctrl-C ignored, and the tests that press it would then never end."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
