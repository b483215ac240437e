import asyncio
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from tests.deploy.programs import need
from tests.deploy.proxies import Caddy, Nginx
from tests.support.browser import address, button, output, status
from tests.support.processes import succeeds
from trilane import Commit
from trilane.server import console


async def test_by_token_and_out_again_in_every_tab(server, browser):
    page = await browser.visit(server.url)
    field = page.get_by_label("Token")
    await expect(field).to_be_focused()
    await field.fill("wrong")
    await field.press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("The token is missing or wrong.")
    await field.fill(f" TRILANE_TOKEN={server.token} ")
    await field.press("Enter")
    await expect(page.get_by_role("main")).to_contain_text(f"export TRILANE_URL={server.url}")
    await page.reload()
    await expect(page.get_by_text("No streams yet")).to_be_visible()
    second = await page.context.new_page()
    await second.goto(server.url)
    away = await page.context.new_page()
    await away.goto(server.url)
    await expect(away.get_by_text("No streams yet")).to_be_visible()
    await away.goto(f"{server.url}/healthz")
    await second.get_by_text("Full access").click()
    await button(second, "Sign out").click()
    await away.go_back()
    for tab in (page, second, away):
        await expect(tab.get_by_label("Token")).to_be_visible()
        assert "a-token" not in await tab.evaluate("JSON.stringify([sessionStorage, localStorage])")


async def test_by_the_printed_link_which_leaves_no_token_in_the_address(server, browser):
    page = await browser.visit(f"{server.url}/healthz")
    await page.goto(console.link(server.url, server.token))
    await expect(page.get_by_text("No streams yet")).to_be_visible()
    assert page.url == f"{server.url}/#/streams"
    await page.go_back()
    assert page.url == f"{server.url}/healthz"
    for mark in "?#":
        page = await browser.visit(f"{server.url}/{mark}token={quote(server.token)}")
        await expect(page.get_by_text("No streams yet")).to_be_visible()
        assert page.url == f"{server.url}/#/streams"


async def test_a_server_without_tokens_needs_no_signing_in(server, browser):
    await server.restart(no_auth=True)
    page = await browser.visit(server.url)
    await expect(page.get_by_text("No streams yet")).to_be_visible()


async def test_a_scoped_token_is_offered_what_it_may_do_until_it_ends(relay, visit, mint):
    async with relay.produce("a/job", input=True), relay.produce("b/job"):
        page = await visit(token=mint("read"))
        await expect(page.get_by_role("rowheader")).to_have_text(["a/job"])
        tabs = page.get_by_role("navigation", name="Sections").get_by_role("link")
        await expect(tabs).to_have_text(["Streams", "Decisions", "Runs"])
        await page.get_by_role("link", name="a/job").click()
        await expect(status(page)).to_have_text("open")
        await expect(button(page, "Stop").or_(page.get_by_label("Input"))).to_have_count(0)
        await relay.tokens.revoke_subject("alice")
        await expect(page.get_by_role("alert")).to_have_text("The token has been revoked.")


async def test_a_shared_link_shows_one_stream_and_nothing_else(server, relay, visit, browser):
    await relay.commit(Commit().append("job?1#", "mine").append("job?1#0", "not mine"))
    page = await visit("streams/job?1#")
    await page.get_by_text("Share").click()
    await button(page, "1 hour").click()
    made = await page.get_by_label("Link").input_value()
    printed = await asyncio.to_thread(
        succeeds, "token", "share", "job?1#", "--url", f"{server.url}?token={server.token}"
    )
    for link in (made, printed.stdout.decode().strip()):
        guest = await browser.visit(link)
        await expect(output(guest)).to_have_text("mine")
        assert "token" not in guest.url
        await expect(guest.get_by_role("navigation").get_by_role("link")).to_have_count(0)
        await expect(button(guest, "Stop")).to_have_count(0)
    async with guest.expect_download() as download:
        await button(guest, "Download").click()
    assert (await (await download.value).path()).read_text() == "mine"
    tab = await guest.context.new_page()
    await tab.goto(server.url)
    await expect(tab.get_by_label("Token")).to_be_visible()
    await page.goto(made)
    await expect(page.get_by_text("Shared link")).to_be_visible()
    await page.goto(f"{server.url}/#/streams")
    await expect(page.get_by_text("Full access")).to_be_visible()
    await relay.tokens.revoke(link)
    await expect(guest.get_by_role("alert")).to_have_text("The token has been revoked.")


@pytest.mark.parametrize("kind", [Nginx, Caddy], ids=lambda kind: kind.program)
async def test_under_a_proxys_path_prefix(server, relay, browser, tmp_path, kind):
    need(kind.program)
    proxy = kind(tmp_path / "proxy", server.port, prefix="/tools/trilane")
    await asyncio.to_thread(proxy.start)
    try:
        async with relay.produce("a/b") as out:
            link = address(proxy.url, server.token, "streams/a/b")
            page = await browser.visit(link.replace("trilane/#", "trilane#"))
            await out.write("through the proxy")
            await expect(output(page)).to_have_text("through the proxy")
        assert page.url == f"{proxy.url}/#/streams/a/b"
        async with page.expect_download() as download:
            await button(page, "Download").click()
        assert (await (await download.value).path()).read_text() == "through the proxy"
        assert "a-token" not in (await download.value).url
        await page.get_by_role("link", name="Health").click()
        await expect(page.get_by_text("ready for writes")).to_be_visible()
        assert "token" not in proxy.logs.replace(str(tmp_path), "")
    finally:
        await asyncio.to_thread(proxy.kill)
