"""The console's page and the JavaScript client. They hold no data, so they need no token."""

import gzip
from functools import cache
from http import HTTPStatus
from importlib import resources
from typing import Final
from urllib.parse import quote

import xxhash
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_SCRIPT: Final = "text/javascript"
#: By path, the file that the package's build has made and its type.
_FILES: Final = {
    "/": ("index.html", "text/html"),
    "/console.js": ("console.js", _SCRIPT),
    "/console.css": ("console.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    "/licences.txt": ("licences.txt", "text/plain"),
    "/trilane.js": ("trilane.js", _SCRIPT),
    "/trilane.d.ts": ("trilane.d.ts", "text/plain"),
}
#: Streams come from this origin too, and durable/browsers.py refuses them as scripts and styles.
_POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS: Final = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
    # Pages of other origins import the client as a module.
    "Access-Control-Allow-Origin": "*",
}


@cache
def _read(name: str, zipped: bool) -> tuple[bytes, str]:
    """With its ETag."""
    body = (resources.files("trilane") / "console" / f"{name}.gz").read_bytes()
    body = body if zipped else gzip.decompress(body)
    return body, f'"{xxhash.xxh3_64_hexdigest(body)}"'


async def _file(request: Request) -> Response:
    name, kind = _FILES[request.scope["path"]]
    zipped = "gzip" in request.headers.get("Accept-Encoding", "")
    body, tag = _read(name, zipped)
    headers = _HEADERS | {"ETag": tag}
    if tag in request.headers.get("If-None-Match", ""):
        return Response(None, HTTPStatus.NOT_MODIFIED, headers)
    return Response(
        body, HTTPStatus.OK, headers | {"Content-Encoding": "gzip"} if zipped else headers, kind
    )


def routes() -> list[Route]:
    return [Route(path, _file) for path in _FILES]


def link(url: str, token: str | None) -> str:
    """That signs in. A browser sends no fragment, so the token reaches no log."""
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    return f"{url}/#/?token={quote(token, safe='')}" if token else f"{url}/"
