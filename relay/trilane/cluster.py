"""What nodes that share a store ask each other: what each keeps in memory about its own clients.

All else reaches them through the store. There is no leader, and a node that is silent has nobody.
"""

import time
from collections.abc import Collection, Sequence
from typing import Any, Final

import msgspec

from trilane_protocol import commands, jsontext
from trilane_protocol.fields import Payload
from trilane_store.interface import Store
from trilane_store.model import Change, Written

from .coordination.coordinator import Coordinator
from .coordination.deletion import EXPIRIES
from .coordination.expiry import next_renewal
from .coordination.peers import Peer
from .coordination.presence import POSITION
from .core.hub import Hub

#: By this long after an outage, the other nodes and their clients are back too.
_RETURN_SECONDS: Final = 15.0
_KINDS: Final = {kind.op: kind for kind in (commands.ListAgents, commands.ListViewers)}


def _merged(key: str, pages: list[Payload], limit: int) -> Payload:
    """Nothing is known past the first place at which a node's page has stopped short."""
    end = min((page["after"] for page in pages if page["more"]), default=None)
    # An agent that has moved is listed where it is now.
    entries = sorted(
        (entry for page in pages for entry in page[key] if end is None or entry[POSITION] <= end),
        key=lambda entry: (entry[POSITION], entry.get("connected"), entry.get("registeredAt")),
    )
    found = list({entry[POSITION]: entry for entry in entries}.values())
    if len(found) > limit:
        found, end = found[:limit], found[limit - 1][POSITION]
    return {key: found, "more": end is not None} | ({} if end is None else {"after": end})


class Cluster:
    def __init__(self, store: Store, hub: Hub, coordinator: Coordinator) -> None:
        self._store = store
        self._hub = hub
        self._coordinator = coordinator
        self._unsure_until = 0.0
        store.answer = self._answer
        store.after_outage = self._after_outage
        coordinator.expiry.followed = self._may_be_followed
        store.watch(self._committed)
        coordinator.producers.absences.elsewhere = self._attended_elsewhere
        for kind in _KINDS.values():
            coordinator.lookups.kinds[kind] = self._listing

    def _after_outage(self) -> None:
        self._coordinator.producers.absences.begin_again()
        self._unsure_until = time.monotonic() + _RETURN_SECONDS

    def _may_be_followed(self, name: str) -> bool:
        """Other nodes could not renew what they follow while the database was away."""
        return bool(self._hub.followed(name)) or time.monotonic() < self._unsure_until

    async def _ask(self, **question: object) -> list[Any]:
        return list(map(jsontext.loads, await self._store.ask_others(jsontext.dumps(question))))

    async def _answer(self, question: bytes) -> bytes:
        match jsontext.loads(question):
            case {"attended": names}:
                absences = self._coordinator.producers.absences
                return jsontext.dumps([name for name in names if not absences.is_overdue(name)])
            case {"list": op, "request": request, "prefixes": prefixes}:
                return jsontext.dumps(
                    await self._page(msgspec.convert(request, _KINDS[op]), prefixes)
                )
        return b""  # It is from a later version.

    async def _attended_elsewhere(self, names: Sequence[str]) -> set[str]:
        return {name for answer in await self._ask(attended=names) for name in answer}

    async def _page(self, request: commands.Paged, prefixes: Sequence[str]) -> Payload:
        return await self._coordinator.register.listing(request, prefixes, positions=True)

    async def _listing(self, peer: Peer, request: commands.Paged) -> Payload:
        prefixes, key = peer.permit.within(request.prefix), request.reply
        pages = await self._ask(
            list=request.op, request=msgspec.to_builtins(request), prefixes=prefixes
        )
        pages.append(await self._page(request, prefixes))
        if isinstance(request, commands.ListViewers) and request.slowest:
            viewers = sorted((one for page in pages for one in page[key]), key=lambda v: -v["lag"])
            return {key: viewers[: request.limit], "more": False}
        page = _merged(key, pages, request.limit)
        for entry in page[key]:
            del entry[POSITION]
        return page

    def _committed(self, _: Collection[Change], written: Written) -> None:
        """A node on which nobody follows a stream may have set the time at which it expires."""
        for record in filter(None, written.get(EXPIRIES.name, {}).values()):
            stream = self._hub.followed(EXPIRIES.value(record))
            if stream and stream.ttl and (record.due_at or 0) > next_renewal(stream):
                self._coordinator.expiry.follow(stream)
