"""The PostgreSQL backend. It needs the extra ``trilane[postgres]``."""

from .store import PostgresStore

__all__ = ["PostgresStore"]
