"""How a store fails, as opposed to refusing a request."""


class StoreError(Exception):
    """The store could not be opened, read or written. The message names the cause."""


class Damaged(StoreError):
    """Stored bytes are not what was written."""
