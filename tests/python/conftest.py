import atexit
import os
import shutil
import signal
import tempfile

import hypothesis
import pytest

import tilewave as tw
from tuning import User

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
hypothesis.settings.register_profile(
    "emulated", hypothesis.settings.get_profile("seeded"), max_examples=30
)
hypothesis.settings.load_profile("emulated" if "EMULATED_GPU" in os.environ else "seeded")

# Nothing of the user's steers the tests, and they leave nothing behind.
_scratch = tempfile.mkdtemp(prefix="tilewave-tests-")
atexit.register(shutil.rmtree, _scratch, ignore_errors=True)
for _name in [name for name in os.environ if name.startswith("MIOPEN_")]:
    del os.environ[_name]
os.environ |= {"TILEWAVE_DB_PATH": _scratch, "TILEWAVE_CONFIG": os.devnull}

# The command would otherwise take this machine's GPU.
os.environ["TILEWAVE_DEVICE"] = "cpu"

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests marked `operation` run")


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture(autouse=True)
def _on_the_chosen_device(request):
    chosen = request.node.get_closest_marker("operation")
    with tw.options(device=request.config.getoption("--device") if chosen else "auto"):
        yield
