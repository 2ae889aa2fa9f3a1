"""The emulator itself: its lane layouts, and that it catches faulty kernels."""

import ctypes
import json
import re

import numpy as np
import pytest

from emulation import emulator, needs_emulator
from support import shared_file

pytestmark = needs_emulator

# The calculator's name for each, and its place in emulator::Instruction.
INSTRUCTIONS = {
    "rdna3.v_wmma_f32_16x16x16_f16": 0,
    "rdna3.v_wmma_f32_16x16x16_bf16": 0,
    "rdna4.v_wmma_f32_16x16x16_f16": 1,
    "rdna4.v_wmma_f32_16x16x16_bf16": 1,
    "cdna2.v_mfma_f32_16x16x16f16": 2,
    "cdna2.v_mfma_f32_16x16x16bf16_1k": 2,
    "cdna3.v_mfma_f32_16x16x16_f16": 2,
    "cdna3.v_mfma_f32_16x16x16_bf16": 2,
    "cdna2.v_mfma_f32_16x16x4f32": 3,
    "cdna3.v_mfma_f32_16x16x4_f32": 3,
    "cdna3.v_mfma_f32_16x16x8_xf32": 4,
    "rdna4.v_wmma_f32_16x16x16_fp8_fp8": 7,
    "rdna4.v_wmma_f32_16x16x16_bf8_bf8": 7,
    "cdna3.v_mfma_f32_16x16x32_fp8_fp8": 8,
    "cdna3.v_mfma_f32_16x16x32_bf8_bf8": 8,
}
SPARSE_INSTRUCTIONS = {"rdna4.v_swmmac_f32_16x16x32": 10, "cdna3.v_smfmac_f32_16x16x32": 11}


@pytest.mark.parametrize("instruction", INSTRUCTIONS)
def test_lane_layouts_are_those_of_amds_calculator(instruction):
    for number, matrix in enumerate("ABD"):
        lines = shared_file(f"lane-layouts/{instruction}.{matrix}.csv").read_text().splitlines()[3:]
        assert len(lines) in (32, 64)
        for lane, line in enumerate(lines):
            cells = [(int(i), int(j)) for i, j in re.findall(r"\[(\d+)\]\[(\d+)\]", line)]
            slots = range(line.count(","))
            ours = [
                emulator().cell(INSTRUCTIONS[instruction], number, lane, slot) for slot in slots
            ]
            assert [divmod(cell, 32) for cell in ours] == cells


@pytest.mark.parametrize("instruction", SPARSE_INSTRUCTIONS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_sparse_layouts_are_those_of_amds_calculator(instruction, dtype):
    """A register of A, like four bits of the index, stands for four terms."""
    for number, matrix in ((0, "A"), (0, "k"), (1, "B"), (2, "D")):
        path = shared_file(f"lane-layouts/{instruction}_{dtype}.{matrix}.csv")
        lines = path.read_text().splitlines()[3:]
        assert len(lines) in (32, 64)
        for lane, line in enumerate(lines):
            cells = [(int(i), int(j)) for i, j in re.findall(r"\[(\d+)\]\[(\d+)\]", line)]
            ours = [
                emulator().cell(SPARSE_INSTRUCTIONS[instruction], number, lane, slot)
                for slot in range(len(cells))
            ]
            assert [divmod(cell, 32) for cell in ours] == cells != []


def launch(flaw, workgroups=1, threads=256):
    """Runs a kernel of broken.hip, and returns its fault and its words."""
    room = np.zeros(256 + 16, np.uint32)
    words = room[-room.ctypes.data % 64 // 4 :][:256]  # They start a cache line.
    words[:] = range(256)
    address = ctypes.c_uint64(words.ctypes.data)
    emulator().adopt(address.value, words.nbytes)
    fault = emulator().launch(f"broken_{flaw}".encode(), workgroups, threads, ctypes.byref(address))
    emulator().adopt(address.value, 0)
    return fault.decode(), words.tolist()


def test_the_kernel_without_a_flaw_passes():
    assert launch("none") == ("", list(range(1, 257)))


@pytest.mark.parametrize(
    ("flaw", "fault"),
    [
        ("load_past_end", "out-of-bounds global load"),
        ("store_past_end", "out-of-bounds global store"),
        ("misaligned", "misaligned"),
        ("past_lds", "out-of-bounds LDS"),
        ("unwritten_lds", "unwritten LDS"),
        ("no_barrier_after_write", "missing barrier"),
        ("no_barrier_before_write", "missing barrier"),
        ("skipped_barrier", "only some waves reach a barrier"),
        ("divergent_shuffle", "diverge"),
        ("too_much_lds", "more LDS than the device has"),
    ],
)
def test_a_flaw_is_caught(flaw, fault):
    assert fault in launch(flaw)[0]


@pytest.mark.parametrize(("workgroups", "threads"), [(0, 256), (2**31, 256), (1, 2048)])
def test_a_launch_beyond_the_limits_is_caught(workgroups, threads):
    assert "limits" in launch("none", workgroups, threads)[0]


def test_bank_conflicts_are_counted(tmp_path, monkeypatch):
    counts = tmp_path / "counts"
    monkeypatch.setenv("EMULATED_GPU_COUNTS", str(counts))
    launch("none")
    launch("bank_conflicts")
    clean, conflicted = map(json.loads, counts.read_text().splitlines())
    assert clean["lds_conflicts"] == 0
    assert conflicted["lds_cycles"] == 32 * clean["lds_cycles"]
    assert (clean["loaded"], clean["loaded_in_chunks"], clean["fetched"]) == (1024, 0, 1024)
