"""The Python client. Users import its names from ``trilane``."""
