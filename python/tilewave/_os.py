"""What differs between Linux and Windows."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

HUGE_PAGE = 2 << 20

if sys.platform == "win32":
    LIBRARY, COMMAND = "tilewave.dll", "tilewave.exe"
    _OPENMP_RUNTIMES = ("libiomp5md.dll", "libomp140.x86_64.dll", "libomp.dll")

    def on_huge_pages(tensor: Any) -> Any:
        """Windows gives them only to privileged programs."""
        return tensor

    def openmp_library(torch: Any) -> str:
        """A DLL does not show its dependencies' symbols, so this names the runtime itself."""
        loaded = filter(ctypes.WinDLL("kernel32").GetModuleHandleW, _OPENMP_RUNTIMES)
        return next(loaded, _OPENMP_RUNTIMES[0])

    def become(command: list[str]) -> NoReturn:
        """os.execv would return to the shell at once, and split arguments at their spaces."""
        child = subprocess.Popen(command)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The child gets Ctrl-C too.
        status = child.wait()
        sys.exit(ctypes.c_int32(status).value)

else:
    LIBRARY, COMMAND = "libtilewave.so", "tilewave"
    _MADV_HUGEPAGE = 14
    _madvise = ctypes.CDLL(None).madvise

    def on_huge_pages(tensor: Any) -> Any:
        """Faulting in a fresh output 4 KiB at a time can take longer than computing it. NumPy gives
        the same advice for its own large arrays."""
        start = tensor.data_ptr()
        skipped = -start % HUGE_PAGE
        length = (tensor.nbytes - skipped) // HUGE_PAGE * HUGE_PAGE
        _madvise(ctypes.c_void_p(start + skipped), ctypes.c_size_t(length), _MADV_HUGEPAGE)
        return tensor

    def openmp_library(torch: Any) -> str:
        return str(Path(torch.__path__[0], "lib", "libtorch_cpu.so"))

    def become(command: list[str]) -> NoReturn:
        # Python ignores these, and the next program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(command[0], command)


def run_command() -> NoReturn:
    """The `tilewave` that pip puts on the path. The program itself lies in the package, from where
    it finds the GPU runtime of the same environment."""
    os.environ.setdefault("TILEWAVE_PYTHON", sys.executable)  # The doctor examines this one.
    become([str(Path(__file__).with_name(COMMAND)), *sys.argv[1:]])
