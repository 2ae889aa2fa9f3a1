"""Tilewave's attention behind the interface of xFormers. This is not Meta's xFormers."""

from .version import __version__

# ComfyUI turns xFormers off unless this is true.
_has_cpp_library = True

__all__ = ["__version__"]
