"""`python -m tilewave script.py`: the same as running Python with TILEWAVE_ENABLE set."""

from __future__ import annotations

import os
import re
import sys
from importlib.metadata import entry_points

from _tilewave_autoload import words

from ._os import become

_FLAGS = ("--linear", "--compare")
_USAGE = """\
usage: python -m tilewave [--linear] [--compare] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs a program, and the processes that it starts, with tilewave.enable().
  --linear   routes linear layers too
  --compare  then times PyTorch and Tilewave on the program's problems, and stores the verdicts"""


def _interpreter_flags() -> list[str]:
    """Those before `-m tilewave`, which may also be written `-mtilewave` or `-um tilewave`."""
    own = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    *flags, module_flag = own[:-1] if own[-1] == "tilewave" else own
    joined = re.sub("m(tilewave)?$", "", module_flag)
    return flags if joined == "-" else [*flags, joined]


def _why_pytorch_would_not_load_us() -> str:
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        return "TORCH_DEVICE_BACKEND_AUTOLOAD stops PyTorch from loading Tilewave; unset it"
    if "tilewave" not in entry_points(group="torch.backends").names:
        return "PyTorch finds Tilewave through its package metadata; install it with pip"
    return ""


def main(arguments: list[str]) -> int:
    asked = words() | {"1"}
    while arguments and arguments[0] in _FLAGS:
        asked.add(arguments.pop(0).removeprefix("--"))
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if not arguments or arguments[0].startswith("--"):
        fault = f"{arguments[0]} is not a flag" if arguments else "name a program to run"
        print(f"tilewave: {fault}\n{_USAGE}", file=sys.stderr)
        return 2
    if reason := _why_pytorch_would_not_load_us():
        print(f"tilewave: {reason}", file=sys.stderr)
        return 2
    os.environ["TILEWAVE_ENABLE"] = ",".join(sorted(asked))
    become([sys.executable, *_interpreter_flags(), *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
