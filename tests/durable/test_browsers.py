import pytest

from tests.support.http import TEXT, streams_client

OTHER = {"Origin": "https://other.example"}


@pytest.mark.parametrize("kind", ["text/html", "image/svg+xml", "text/plain", "application/pdf"])
@pytest.mark.parametrize("query", ["", "?offset=-1&live=long-poll", "?offset=-1&live=sse"])
async def test_content_is_never_a_page_nor_in_a_shared_cache(http, kind, query):
    await http.put("s", content="<script>", headers={"Content-Type": kind, "Stream-Closed": "true"})
    headers = (await http.get(f"s{query}")).headers
    assert headers["content-security-policy"] == "sandbox; default-src 'none'"
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["cache-control"].startswith(("private, no-cache", "no-cache, no-store"))
    shown = headers["content-type"] in ("text/plain", "text/event-stream")
    assert shown or headers["content-disposition"] == "attachment"


@pytest.mark.parametrize("purpose", ["script", "serviceworker", "style"])
async def test_content_is_never_code(http, purpose):
    await http.put("s", content="alert(1)", headers={"Content-Type": "text/javascript"})
    assert (await http.get("s", headers={"Sec-Fetch-Dest": purpose})).status_code == 403


@pytest.mark.parametrize(
    ("allowed", "status", "shared"),
    [
        (None, 200, "*"),
        (frozenset(OTHER.values()), 200, OTHER["Origin"]),
        (frozenset({"https://ours.example"}), 401, None),
    ],
)
async def test_a_page_with_a_token_reads_if_its_origin_may(server, http, allowed, status, shared):
    await server.restart(allowed_origins=allowed)
    await http.put("s", headers=TEXT)
    answer, preflight = [await http.request(m, "s", headers=OTHER) for m in ("GET", "OPTIONS")]
    assert answer.status_code == status
    for headers in (answer.headers, preflight.headers):
        assert headers.get("access-control-allow-origin") == shared
    assert "Authorization" in preflight.headers["access-control-allow-headers"]


@pytest.mark.parametrize("no_auth", [False, True])
@pytest.mark.parametrize(
    "page", [OTHER, {"Sec-Fetch-Site": "cross-site"}, {"Host": "rebound.example"}]
)
async def test_a_page_without_a_token_gets_and_changes_nothing(server, http, no_auth, page):
    await http.put("s", content="x", headers=TEXT)
    await server.restart(no_auth=no_auth)
    async with streams_client(server.url, None) as stranger:
        for method in ("GET", "HEAD", "POST", "PUT", "DELETE"):
            answer = await stranger.request(method, "s", content="y", headers=TEXT | page)
            assert answer.status_code == 401
    assert (await http.get("s")).text == "x"


async def test_no_token_or_content_is_logged(server, http, caplog):
    caplog.set_level("DEBUG", "trilane")
    caplog.set_level("DEBUG", "uvicorn")
    await http.put("s", content="needle", headers={"Content-Type": "application/json"})
    async with streams_client(server.url, None) as stranger:
        await stranger.get("s", params={"token": "needle"})
    assert "sent 127.0.0.1 away" in caplog.text
    assert "needle" not in caplog.text
