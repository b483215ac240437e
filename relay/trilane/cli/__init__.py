"""The ``trilane`` command. Data goes to stdout, and all else to stderr."""

from .program import main

__all__ = ["main"]
