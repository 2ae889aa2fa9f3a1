"""The release of Transformer Engine whose interface this follows."""

__version__ = "2.9.0+tilewave"
