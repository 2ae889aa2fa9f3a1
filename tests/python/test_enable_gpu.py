"""What enable() does with a GPU's tensors. Only the dispatcher's part needs a real one."""

import os

import pytest

from emulation import environment, needs_emulator
from support import ROOT, python

pytestmark = needs_emulator

PROGRAM = """
import sys, types, torch, tilewave as tw
from emulation import DeviceTensor
from tilewave._dropin import routing
sys.stderr = sys.stdout
torch.cuda.current_stream = lambda gpu: types.SimpleNamespace(cuda_stream=0)
route = routing.Route("mm", tw.matmul, lambda a, b: torch.zeros(1))
for gpu in (0, 1, 1):
    ones = DeviceTensor.of(torch.ones(2, 2), gpu)
    print(routing.serve(route, (ones, ones), {}).sum().item())
print(tw.summary())"""


@pytest.mark.skipif(os.environ.get("EMULATED_GPU") != "gfx1151", reason="runs once, as gfx1151")
def test_a_gpu_without_code_stays_with_pytorch_and_is_named_once():
    printed = python(PROGRAM, env=environment("gfx1151,gfx803"), cwd=ROOT / "tests/python")
    served, warning, *left, _, ours, theirs = printed.splitlines()
    assert (served, left) == ("8.0", ["0.0", "0.0"])
    assert warning.startswith("tilewave: leaving cuda:1 to PyTorch")
    assert ours.split() == ["mm", "1", "Tilewave"]
    assert "no code for gfx803" in warning
    assert "no code for gfx803" in theirs
