import os
import pathlib
import warnings
from collections.abc import Callable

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
