import asyncio
import base64
import contextlib


class Proxy:
    """A TCP relay on loopback whose connections can be cut, or made to lose what passes."""

    def __init__(self, port, idle_timeout=None, tls=None):
        self._tls = tls
        self._idle_timeout = idle_timeout
        self.losing_requests = self.losing_replies = False
        self.connections = 0
        self._port = port
        self._writers = set()
        self._frozen = set()
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def freeze(self):
        """From now on nothing passes on the present connections, not even that one has closed."""
        self._frozen = set(self._writers)

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        self._writers.add(writer)
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        except OSError:
            writer.close()
            return
        self._writers.add(far_writer)
        await asyncio.gather(
            self._copy(reader, far_writer, lambda: self.losing_requests),
            self._copy(far_reader, writer, lambda: self.losing_replies),
        )

    async def _copy(self, reader, writer, losing):
        with contextlib.suppress(OSError):
            while data := await asyncio.wait_for(reader.read(1 << 16), self._idle_timeout):
                if not losing() and writer not in self._frozen:
                    writer.write(data)
                    await writer.drain()
        if writer not in self._frozen:
            writer.close()


class Tunnel(Proxy):
    """An HTTP proxy that takes every CONNECT to one port on loopback, whatever it asks for."""

    def __init__(self, port, login):
        super().__init__(port)
        self.targets = []
        self._login = base64.b64encode(login.encode()) if login else b""

    async def _serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if self._login not in head:
            writer.write(b"HTTP/1.1 407 Log In\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        self.targets.append(head.split()[1].decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await super()._serve(reader, writer)
