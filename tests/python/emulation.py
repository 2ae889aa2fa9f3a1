"""The emulator's controls, from tests/emulator/control.h, and tensors that pass for a GPU's."""

import ctypes
import os
import weakref
from collections import namedtuple
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache

import pytest
import torch

from support import BUILD

Launch = namedtuple("Launch", "device stream workgroups kernel")


@cache
def emulator():
    library = ctypes.CDLL(str(BUILD / "emulator/libemulated_gpu.so"))
    for name, result, *arguments in [
        ("fail", None, c_char_p, c_int, c_int, c_int),
        ("take_calls", c_char_p),
        ("adopt", None, c_void_p, c_size_t),
        ("allocations", c_size_t),
        ("capture", None, c_void_p),
        ("run_workgroups", None, c_int),
        ("launch", c_char_p, c_char_p, c_uint, c_uint, c_void_p),
        ("cell", c_uint, c_int, c_int, c_uint, c_uint),
    ]:
        function = getattr(library, f"emulator_{name}")
        function.restype, function.argtypes = result, arguments
        setattr(library, name, function)
    return library


needs_emulator = [
    pytest.mark.emulated,
    pytest.mark.skipif("EMULATED_GPU" not in os.environ, reason="needs ./dev gpu"),
]


def take_calls():
    return emulator().take_calls().decode().splitlines()


def launches(calls):
    fields = [call.split()[1:] for call in calls if "LaunchKernel" in call]
    return [Launch(*map(int, numbers), kernel) for *numbers, kernel in fields]


@contextmanager
def failing(name, status, skipped=0, count=1):
    emulator().fail(name.encode(), status, skipped, count)
    try:
        yield
    finally:
        emulator().fail(b"", 0, 0, 0)


@contextmanager
def kernels_skipped():
    emulator().run_workgroups(2)
    try:
        yield
    finally:
        emulator().run_workgroups(0)


def environment(architectures, runtime="hip"):
    """For a new process, with these emulated GPUs."""
    folder = str(BUILD / "emulator" / runtime)
    variables = {"EMULATED_GPU": architectures, "LD_LIBRARY_PATH": folder}
    return os.environ | variables | {"TILEWAVE_DEVICE": "auto"}


class DeviceTensor(torch.Tensor):
    """Host memory that says it is on cuda:`index`, and that the emulator's kernels may use."""

    is_cpu, is_cuda = False, True
    allocated = 0  # Tensors made by new_empty_strided.
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(tensor, index=0):
        result, storage = tensor.as_subclass(DeviceTensor), tensor.untyped_storage()
        result.gpu = index
        emulator().adopt(storage.data_ptr(), storage.nbytes())
        weakref.finalize(result, emulator().adopt, storage.data_ptr(), 0)
        return result

    @property
    def device(self):
        return torch.device("cuda", self.gpu)

    def get_device(self):
        return self.gpu

    def new_empty_strided(self, sizes, strides, dtype):
        DeviceTensor.allocated += 1
        return self.of(torch.empty_strided(sizes, strides, dtype=dtype).fill_(torch.nan), self.gpu)
