"""A bare client. It shares no code with the product, so that it checks the product's bytes."""

import json
import socket
import struct

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

HEADER = struct.Struct(">2sBBBII")


def frame(payload, family=7, lane=0):
    body = json.dumps(payload).encode()
    return HEADER.pack(b"NA", 1, lane, family, 0, len(body)) + body


class Message(dict):
    lane = family = size = None


class Wire:
    def __init__(self, socket):
        self.socket = socket

    @classmethod
    async def connect(cls, url, token, extended=True, query="", **options):
        bearer = {"Authorization": f"Bearer {token}"} if token else None
        options.setdefault("additional_headers", bearer)
        socket = await connect(
            f"{url.replace('http', 'ws', 1)}/agentic{query}",
            subprotocols=["trilane.v1"] if extended else None,
            **{"max_size": None, "ping_interval": None, "proxy": None, **options},
        )
        return cls(socket)

    def abort(self):
        self.socket.transport.abort()

    async def send(self, op, **fields):
        """A trailing underscore is dropped from a field's name, as in from_."""
        fields = {key.rstrip("_"): value for key, value in fields.items()}
        await self.socket.send(frame({"op": op, **fields}))

    async def receive(self):
        data = await self.socket.recv()
        magic, version, lane, family, _, length = HEADER.unpack_from(data)
        assert (magic, version, length) == (b"NA", 1, len(data) - HEADER.size)
        message = Message(json.loads(data[HEADER.size :].decode()))
        message.lane, message.family, message.size = lane, family, len(data)
        return message

    async def ask(self, op, **fields):
        await self.send(op, **fields)
        return await self.receive()

    async def produce(self, stream, chunks, seq=0, incarnation=1):
        reply = await self.ask(
            "produce", stream=stream, incarnation=incarnation, seq=seq, chunks=chunks
        )
        assert reply["op"] == "ack", reply
        return reply

    async def fill(self, stream, chunks, per_frame=100, incarnation=1):
        for seq in range(0, len(chunks), per_frame):
            await self.produce(stream, chunks[seq : seq + per_frame], seq, incarnation)

    async def chunks(self, count, start=0):
        """Read exactly this many chunks of one stream, passing over anything else."""
        chunks = []
        while len(chunks) < count:
            message = await self.receive()
            assert message.get("op") != "error", message
            if "op" not in message:
                assert message["offset"] == start + len(chunks)
                chunks += message["chunks"] if "chunks" in message else [message["chunk"]]
        assert len(chunks) == count
        return chunks

    async def rest(self):
        """What the server has to say now, up to its answers to two probes."""
        messages = []
        for _ in range(2):  # The first answer may overtake data that is written with it.
            await self.socket.send(frame({"instance": "probe", "capability": {}}, family=1))
            while (message := await self.receive()).family != 4:
                messages.append(message)
        return messages


def numbered(count, start=0, size=0):
    return [f"{number}\n".rjust(size, ".") for number in range(start, start + count)]


async def close_code(wire):
    with pytest.raises(ConnectionClosed) as closed:
        await wire.receive()
    return closed.value.rcvd and closed.value.rcvd.code


def handshake(query=""):
    return (
        f"GET /agentic{query} HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
    ).encode()


def unmasked(message):
    """A short binary message, with a mask of zeros."""
    return bytes([0x82, 0x80 | len(message), 0, 0, 0, 0]) + message


def small_socket(server):
    small = socket.socket()
    small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    small.connect(("127.0.0.1", server.port))
    small.setblocking(False)
    return small
