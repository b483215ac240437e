"""Both ends of plain HTTP through a proxy, which a test plays in turn from one thread."""

import contextlib
import http.client
import socket

from tests.deploy.proxies import LOOPBACK


def https(proxy, **options):
    connection = http.client.HTTPSConnection(
        "localhost", proxy.port, timeout=30, context=proxy.tls, **options
    )
    return contextlib.closing(connection)


class Exchange:
    """A request as the proxy passed it on, with its head read."""

    def __init__(self, connection, stream):
        self.send, self.read = connection.sendall, stream.read
        self.method, self.target, _ = stream.readline().decode().split()
        self.headers = http.client.parse_headers(stream)

    def finish(self):
        self.send(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")


class Upstream:
    """Stands where the relay would."""

    def __enter__(self):
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.settimeout(30)
        self.port = self._listener.getsockname()[1]
        return self

    def __exit__(self, *_):
        self._listener.close()

    @contextlib.contextmanager
    def accept(self):
        connection, _ = self._listener.accept()
        connection.settimeout(30)
        with connection, connection.makefile("rb") as stream:
            yield Exchange(connection, stream)
