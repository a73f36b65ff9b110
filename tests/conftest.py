import functools
import os

import pytest
from hypothesis import HealthCheck, settings

from mxtrt.dispatch.target import choose_target

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["MXTRT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def ctx(request):
    """Runs the test on the CPU and, where there is one, on the GPU."""
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := _why_no_gpu()):
        pytest.skip(f"needs a GPU: {problem}")


@functools.cache
def _why_no_gpu():
    return choose_target(None, "auto").unwanted
