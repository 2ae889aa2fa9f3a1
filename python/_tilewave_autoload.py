"""PyTorch calls `autoload` at the end of its own import, through the entry point `torch.backends`.

Every program does so. This module is therefore outside the package, and loads it only if asked.
"""

import os
import sys

_OFF = {"", "0", "off", "false", "no"}
_ON = {"1", "on", "true", "yes", "linear", "compare"}


def words() -> set[str]:
    """Those of TILEWAVE_ENABLE that turn something on, or are unknown."""
    return {
        word.strip() for word in os.environ.get("TILEWAVE_ENABLE", "").lower().split(",")
    } - _OFF


def autoload() -> None:
    asked = words()
    if unknown := asked - _ON:
        choices = "the choices are 0, 1, linear and compare"
        print(f"tilewave: ignoring {min(unknown)!r} in TILEWAVE_ENABLE; {choices}", file=sys.stderr)
    if not asked & _ON:
        return
    try:
        from tilewave._dropin import unattended

        unattended.start(linear="linear" in asked, comparing="compare" in asked)
    except Exception as error:  # It would otherwise stop `import torch`.
        print(f"tilewave: could not be enabled: {error!r}", file=sys.stderr)
