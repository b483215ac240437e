"""Trilane's storage: one interface, its rules as pure functions, and the backends."""
