"""Trilane's wire contract: frames, messages, error codes and limits. No I/O and no asyncio."""
