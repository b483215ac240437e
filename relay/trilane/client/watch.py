"""A watch's side of the protocol. After a break it starts over, and passes on what is new."""

from collections.abc import AsyncGenerator, Callable, Hashable

from trilane_protocol.fields import Payload

from .checks import checked
from .link import Link
from .party import Party


class Watch(Party):
    def __init__(
        self,
        link: Link,
        key: str,
        state: Callable[[Payload], Hashable],
        gone: Payload,
        **fields: object,
    ) -> None:
        """``key`` is an entry's field for its name, and ``gone`` the rest of a deleted one's."""
        super().__init__(link)
        self._fields = checked("watch", **fields)
        self._key, self._state, self._gone = key, state, gone
        self._seen: dict[str, Hashable] = {}
        self._unlisted: set[str] = set()
        self._pages: list[Payload] = []

    @property
    def needs_server(self) -> bool:
        return not self._pages

    def ask(self) -> None:
        self.request("watch", **self._fields)

    def detach(self) -> None:
        if self.id in self.link.by_id:
            self.request("withdraw", request=self.id)
        super().detach()

    def receive(self, message: Payload, size: int) -> None:
        self._pages = [message]
        self.progressed()
        self.news.set()

    async def changes(self) -> AsyncGenerator[Payload, None]:
        self.join()
        try:
            while True:
                while not self._pages:
                    if self.link.trouble:
                        self.worry(self.link.trouble)
                    await self.wait()
                page = self._pages.pop()
                if page["id"] == self.id:
                    self.request("go-on", request=self.id)
                for entry in self._news(page):
                    yield entry
        finally:
            self.leave()

    def _news(self, page: Payload) -> list[Payload]:
        entries, absent = page["entries"], self._state(self._gone)
        if page.get("first"):
            self._unlisted = set(self._seen)
        self._unlisted.difference_update(entry[self._key] for entry in entries)
        if page.get("last"):
            entries += [{self._key: name, **self._gone} for name in sorted(self._unlisted)]
        news = []
        for entry in entries:
            name, state = entry[self._key], self._state(entry)
            if self._seen.pop(name, absent) != state:
                news.append(entry)
            if state != absent:
                self._seen[name] = state
        return news
