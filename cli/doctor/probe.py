"""The doctor's probe in the user's Python. It imports nothing of Tilewave's unless that is its
task, and answers as probes.h describes."""

from __future__ import annotations

import faulthandler
import importlib
import importlib.metadata
import importlib.util
import json
import math
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

PACKAGES = ("torch", "torchvision", "torchaudio", "xformers", "triton", "tilewave")
OTHER_NAMES = {"triton": ("pytorch-triton-rocm", "triton-rocm", "pytorch-triton", "triton-windows")}
RUNTIMES = r"/lib(amdhip64|hsa-runtime64|MIOpen|rocblas|hipblaslt|rccl|cuda|cudart|cudnn)\.so"
# Ten times Tilewave's own, so that only a fault counts, and not another order of rounding.
BOUNDS = {"f32": 1e-4, "f16": 1e-2, "bf16": 6e-2, "e4m3": 6e-2}
REFERENCE_ROWS = 64

torch: Any = None
answers = os.fdopen(os.dup(1), "w")


def say(kind: str, value: object) -> None:
    print("\n@tilewave", json.dumps({kind: value}), file=answers, flush=True)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def installed_version(*distributions: str) -> str | None:
    for name in distributions:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def describe_package(name: str) -> dict[str, object]:
    """Imports nothing, so that it answers even if the package is broken."""
    spec = importlib.util.find_spec(name)
    origin = spec.origin if spec and spec.origin else ""
    version = installed_version(name, *OTHER_NAMES.get(name, ()))
    shadow = os.path.abspath(os.path.join(name, "__init__.py"))
    in_source_tree = origin and not re.search("(site|dist)-packages", origin)
    return {
        "found": bool(origin),
        "version": version if origin else None,
        "path": os.path.dirname(origin),
        "source_tree": bool(in_source_tree),
        "shadowed": os.path.exists(shadow) and shadow != origin,
    }


def report_packages() -> None:
    python = {"version": platform.python_version(), "executable": sys.executable}
    packages = {name: describe_package(name) for name in PACKAGES}
    rocm = installed_version("rocm-sdk-core", "rocm")
    say("facts", {**python, "packages": packages, "rocm_package": rocm})
    if packages["tilewave"]["found"]:
        importlib.import_module("tilewave")


def loaded_runtimes() -> list[str]:
    if not os.path.exists("/proc/self/maps"):
        return []
    with open("/proc/self/maps", errors="replace") as maps:
        return sorted(
            {line[line.index("/") :].strip() for line in maps if re.search(RUNTIMES, line)}
        )


def start_pytorch() -> list[str]:
    """Returns its devices. Of GPUs that are alike, the first stands for all."""
    global torch
    torch = importlib.import_module("torch")
    build = {name: getattr(torch.version, name, None) for name in ("hip", "cuda", "rocm")}
    say("facts", {"version": str(torch.__version__), **build})
    say("facts", {"configuration": torch.__config__.show()})
    names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    say("facts", {"gpus": names, "loaded": loaded_runtimes()})
    torch.set_num_threads(1)  # The probes run side by side.
    torch.backends.cudnn.allow_tf32 = False
    return ["cpu", *(f"gpu:{i}" for i, name in enumerate(names) if names.index(name) == i)]


def inputs(case: dict[str, Any], dtype: Any, sizes: list[list[int]]) -> list[Any]:
    if case["data"] == "constant":
        return [torch.ones(shape).to(dtype) for shape in sizes]
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in sizes]


def float_type(case: dict[str, Any]) -> Any:
    return {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[case["dtype"]]


def verdict(case: dict[str, Any], output: Any, sample: Any, expected: Any) -> dict[str, object]:
    nan, inf = int(output.isnan().sum()), int(output.isinf().sum())
    difference = (sample.double() - expected).nan_to_num(0, 0, 0)
    error = float(difference.norm() / expected.norm())
    reason = ""
    if nan or inf:
        reason = "the output has NaN or infinite elements"
    elif not error <= BOUNDS[case["dtype"]]:
        reason = f"the error of {error:.2g} is above the bound of {BOUNDS[case['dtype']]:g}"
    return {
        "status": "wrong" if reason else "ok",
        "reason": reason,
        "nan": nan,
        "inf": inf,
        "largest_difference": float(difference.abs().max()),
        "error": error if math.isfinite(error) and not nan + inf else None,
    }


def pytorch_attention(*qkv: Any) -> Any:
    heads_first = (each.transpose(1, 2) for each in qkv)
    return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)


def check_attention(
    case: dict[str, Any], device: str, attend: Callable[..., Any] = pytorch_attention
) -> dict[str, object]:
    q, k, v = inputs(case, float_type(case), 3 * case["sizes"])
    output = attend(q.to(device), k.to(device), v.to(device)).cpu()
    length = q.shape[1]
    rows = torch.linspace(0, length - 1, min(length, REFERENCE_ROWS)).round().long()
    scores = torch.einsum("bqhd,bkhd->bhqk", q[:, rows].double(), k.double()) / q.shape[3] ** 0.5
    expected = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v.double())
    return verdict(case, output, output[:, rows], expected)


def check_convolution(case: dict[str, Any], device: str) -> dict[str, object]:
    x, weight = inputs(case, float_type(case), case["sizes"])
    output = getattr(torch.nn.functional, case["group"])(x.to(device), weight.to(device)).cpu()
    windows = x.double()
    for axis in range(2, x.dim()):
        windows = windows.unfold(axis, weight.shape[axis], 1)
    taps = windows.flatten(x.dim())
    expected = torch.einsum("nc...t,kct->nk...", taps, weight.double().flatten(2))
    return verdict(case, output, output, expected)


def check_fp8(case: dict[str, Any], device: str) -> dict[str, object]:
    """A GPU takes one of the two kinds of E4M3, if any, and refuses the other."""
    refusals = []
    for name in ("float8_e4m3fn", "float8_e4m3fnuz"):
        try:
            a, b = inputs(case, getattr(torch, name), case["sizes"])
            one = torch.ones((), device=device)
            output = torch._scaled_mm(
                a.to(device), b.to(device).t(), scale_a=one, scale_b=one, out_dtype=torch.bfloat16
            ).cpu()
        except Exception as error:
            refusals.append(describe(error))
        else:
            return verdict(case, output, output, a.float().double() @ b.float().double().t())
    raise NotImplementedError(refusals[0])


def run_cases(task: dict[str, Any], devices: list[str], **checks: Callable[..., Any]) -> None:
    say("facts", {"devices": devices})
    for device in devices:
        for index, case in enumerate(task["cases"]):
            if [device, index] in task["skip"]:
                continue
            say("start", [device, index])
            try:
                result = checks[case["group"]](case, device.replace("gpu", "cuda"))
            except Exception as error:
                status = "unsupported" if isinstance(error, NotImplementedError) else "error"
                result = {"status": status, "reason": describe(error)}
            say("result", result)


def main() -> None:
    task = json.load(sys.stdin)
    warnings.simplefilter("ignore")
    faulthandler.disable()  # Its dump would hide what the library printed as it crashed.
    if task["task"] == "packages":
        return report_packages()
    if not describe_package(task["task"])["found"]:
        return None
    devices = start_pytorch()
    if task["task"] == "torch":
        convolutions = {"conv2d": check_convolution, "conv3d": check_convolution}
        return run_cases(task, devices, attention=check_attention, fp8=check_fp8, **convolutions)
    say("facts", {"pytorch_works": True})
    attend = importlib.import_module("xformers.ops").memory_efficient_attention
    return run_cases(task, devices, attention=partial(check_attention, attend=attend))


if __name__ == "__main__":
    main()
    say("done", True)
