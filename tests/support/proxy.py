import asyncio
import contextlib


class Proxy:
    """A TCP relay on loopback whose connections can be cut, or made to lose what passes."""

    def __init__(self, port):
        self.losing_requests = self.losing_replies = False
        self.connections = 0
        self._port = port
        self._writers = set()
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            self._writers.add(far_writer)
            await asyncio.gather(
                self._copy(reader, far_writer, lambda: self.losing_requests),
                self._copy(far_reader, writer, lambda: self.losing_replies),
            )

    async def _copy(self, reader, writer, losing):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                if not losing():
                    writer.write(data)
                    await writer.drain()
