"""An agent's entry in the server's register, made anew on each connection."""

from collections.abc import Mapping
from typing import Any

from trilane_protocol import frames
from trilane_protocol.fields import Payload
from trilane_protocol.frames import Family

from .link import Link
from .party import Party


class Registration(Party):
    def __init__(self, link: Link, instance: str, capability: Mapping[str, Any]) -> None:
        super().__init__(link)
        self.confirmed = False
        self._instance = instance
        self._capability = dict(capability)
        self.join()

    @property
    def needs_server(self) -> bool:
        return not self.confirmed

    def ask(self) -> None:
        payload = {"id": self.id, "instance": self._instance, "capability": self._capability}
        self.link.send(frames.encode(payload, family=Family.REGISTER))

    def receive(self, message: Payload, size: int) -> None:
        self.confirmed = True
        self.progressed()
        self.news.set()

    def end(self) -> None:
        self.link.send(frames.encode({"instance": self._instance}, family=Family.DEREGISTER))
        self.leave()
