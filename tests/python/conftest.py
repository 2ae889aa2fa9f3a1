import os

import hypothesis
import pytest

import tilewave as tw

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
hypothesis.settings.register_profile(
    "emulated", hypothesis.settings.get_profile("seeded"), max_examples=30
)
hypothesis.settings.load_profile("emulated" if "EMULATED_GPU" in os.environ else "seeded")

# The command would otherwise take this machine's GPU.
os.environ["TILEWAVE_DEVICE"] = "cpu"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests marked `operation` run")


@pytest.fixture(autouse=True)
def _on_the_chosen_device(request):
    chosen = request.node.get_closest_marker("operation")
    with tw.options(device=request.config.getoption("--device") if chosen else "auto"):
        yield
