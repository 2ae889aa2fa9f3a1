"""The release of xFormers whose interface this follows. Callers compare it with their minimum."""

__version__ = "0.0.33+tilewave"
