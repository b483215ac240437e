"""The SQLite backend: one process, one data folder."""

from .store import SQLiteStore

__all__ = ["SQLiteStore"]
