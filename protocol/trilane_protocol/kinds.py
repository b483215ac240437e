"""Every request that msgspec checks, by its ``op``."""

from typing import Final

from . import admin, browsing, commands, decisions, tasks

KINDS: Final[dict[str, type[commands.Command]]] = {
    kind.op: kind
    for module in (commands, admin, browsing, decisions, tasks)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, commands.Command) and hasattr(kind, "op")
}
