import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.browser import button, output, status
from trilane import Commit

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
PAGES = ["streams", "agents", "decisions", "runs", "health"]
HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;%zz?#\u202etxt.exe"
SHOWN = HOSTILE.replace("\u202e", "\\u{202e}")


async def go(page, link):
    await page.get_by_role("link", name=link).first.click()


async def shows_rate(row, out):
    while not await row.locator(".rate").count():
        await out.write("live")
        await asyncio.sleep(0.05)
    await expect(row.locator(".rate")).to_have_text(re.compile(r"[\d.]+/s"))


async def test_the_list_is_live_and_is_searched_and_paged_by_keyboard(relay, visit):
    commit = Commit()
    for number in range(120):
        commit.append(f"old/{number:03}", "x", end="failed" if number == 7 else "completed")
    await relay.commit(commit)
    page = await visit()
    names = page.get_by_role("rowheader")
    await expect(names).to_have_text([f"old/{number:03}" for number in range(119, 69, -1)])
    for first in ("old/069", "old/019"):
        await button(page, "Next").press("Enter")
        await expect(names.first).to_have_text(first)
    await expect(button(page, "Next")).to_be_disabled()
    await button(page, "Failed").press("Enter")
    await expect(names).to_have_text(["old/007"])
    await button(page, "All").press("Enter")
    async with relay.produce("New/Job") as out:
        row = page.get_by_role("row").nth(1)
        await expect(row).to_contain_text("New/Jobopen")
        await shows_rate(row, out)
        await page.keyboard.type("/w/j")
        await expect(names).to_have_text(["New/Job"])
        await button(page, "All").focus()
        await page.keyboard.press("j")
        await page.keyboard.press("Enter")
        await expect(output(page)).to_contain_text("live")
    await page.go_back()
    await expect(page.get_by_role("searchbox")).to_have_value("w/j")


async def test_a_decision_is_answered_in_one_click_and_moves_no_other(relay, visit, mint):
    page = await visit("decisions", token=mint("answer"))
    await expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    asking = asyncio.create_task(relay.ask("Drop it?", ["yes", "no"], id="a/2", subject="DROP"))
    await expect(page).to_have_title("(1) Decisions · Trilane")
    await relay.decisions.ask("And this?", ["yes", "no"], id="a/1")
    first, second = page.get_by_role("article").first, page.get_by_role("article").nth(1)
    place = await second.bounding_box()
    await button(first, "yes").dblclick()
    assert await asking == "yes"
    await expect(first).to_contain_text("answered by alice")
    assert await second.bounding_box() == place
    assert (await relay.decisions.get("a/1")).status == "pending"
    await relay.decisions.answer("a/1", "no")
    await expect(second).to_contain_text("answered by $root")
    await expect(button(second, "yes")).to_be_disabled()
    await expect(page).to_have_title("Decisions · Trilane")


async def test_a_runs_graph_follows_its_tasks_and_links_to_their_output(relay, visit):
    tasks = [{"id": "build", "input": 1}, {"id": "__proto__", "input": 1, "after": ["build"]}]
    tasks.append({"id": "report", "input": 1, "afterAny": ["build", "__proto__"]})
    await relay.tasks.submit({"run": "r", "tasks": tasks})
    page = await visit("runs")
    await page.get_by_role("link", name="r", exact=True).click()
    graph = page.get_by_role("region", name="Task graph")
    nodes = graph.get_by_role("link")
    await expect(nodes).to_have_text(["__proto__pending", "buildready", "reportpending"])
    await expect(graph.locator("path")).to_have_count(3)
    lefts = [(await node.bounding_box())["x"] for node in await nodes.all()]
    assert lefts[1] < lefts[0] < lefts[2]
    task = await relay.tasks.claim("r")
    async with task, relay.produce(task.stream, incarnation=task.generation) as out:
        await out.write("built")
    await expect(nodes).to_have_text(["__proto__ready", "buildsucceeded", "reportpending"])
    await button(page, "Pause").click()
    await expect(status(page)).to_have_text("paused")
    await nodes.nth(1).click()
    await expect(output(page)).to_have_text("built")


async def test_a_large_dense_graph_is_shown_in_part(relay, visit):
    tasks = [
        {"id": f"t{n:04}", "input": 1, "after": [f"t{m:04}" for m in range(max(n - 20, 0), n)]}
        for n in range(1000)
    ]
    await relay.tasks.submit({"run": "r", "tasks": tasks})
    page = await visit("runs/r")
    await expect(page.get_by_text("Showing 150 of 1,000 tasks")).to_be_visible()
    await expect(page.get_by_text("more dependencies are not drawn")).to_be_visible()
    await page.get_by_role("searchbox").fill("t0999")
    await expect(page.locator(".graph a")).to_have_text(["t0999pending"])


async def test_agents_and_health(server, relay, visit):
    await relay.register("worker-1", {"model": "large"})
    stalled = await server.wire()
    async with relay.produce("job") as out:
        await stalled.ask("subscribe", stream="job", credit=0)
        page = await visit("agents")
        row = page.get_by_role("row").nth(1)
        await expect(row).to_contain_text(re.compile('worker-1.*"large".*connectedjob'))
        await shows_rate(row, out)
        await go(page, "Health")
        await expect(page.get_by_text("ready for writes")).to_be_visible()
        await out.write("y")
        await expect(page.get_by_role("region", name="Commit time")).to_contain_text("99% within")
        head = (await relay.describe("job")).next_offset
        await expect(row.get_by_role("cell").last).to_have_text(str(head))


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop", "phone"])
async def test_hostile_names_and_content_stay_text_and_within_the_page(relay, visit, options):
    name, task = f"{HOSTILE}{'w' * 200}", HOSTILE.replace("/", "")
    escapes = "\x1b]8;;javascript:alert(1)\x07link\x1b]8;;\x07\x1b]0;title\x07\x1b]52;c;eA==\x07"
    await relay.register(name, {name: name})
    await relay.decisions.ask(name, [name], id=name, subject=name)
    await relay.tasks.submit({"run": f"run{name}", "tasks": [{"id": task, "command": [name]}]})
    meta = {"terminal": {"rows": 2**50, "columns": -1}}
    async with relay.produce(name, content_type="text/html", meta=meta) as out:
        await out.write(f"{escapes}\r\n<script>alert(1)</script>{HOSTILE}\r\n")
        page = await visit(options=options)
        page.on("dialog", lambda dialog: pytest.fail(dialog.message))

        async def check(text):
            await expect(page.get_by_role("main")).to_contain_text(text)
            await expect(
                page.locator("main").locator("img, script, a:not([href^='#/'])")
            ).to_have_count(0)
            assert await page.get_by_role("main").evaluate("m => m.scrollWidth <= innerWidth")

        for section in PAGES[:4]:
            await go(page, section)
            await expect(page.get_by_role("heading", level=1)).to_have_text(section.title())
            await check(SHOWN)
        await go(page, "run<img")
        await check(f"{SHOWN}ready")
        await go(page, "Streams")
        await page.get_by_role("link", name=re.compile("^<img")).click()
        for view in ("Terminal", "Text", "Events"):
            await button(page, view).click()
            await expect(page.locator(".pane")).to_have_count(1)
            await check("<script>alert(1)</script><img")
        await expect(button(page, "Stop")).to_be_in_viewport(ratio=1)
        assert (await page.title()).startswith(f"(1) {SHOWN}")


async def test_the_policy_stops_what_an_injection_would_try(visit, browser):
    page = await visit()
    tried = await page.evaluate("""() => {
        try { document.body.innerHTML = "<b>"; } catch (error) { return error.name; }
    }""")
    assert tried == "TypeError"
    policy = (await page.request.get(page.url)).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert not re.search(r"unsafe|\*|https?:|data:", policy)
    while not browser.faults:
        await asyncio.sleep(0.01)
    assert "TrustedHTML" in browser.faults.pop()


async def test_light_and_dark_follow_the_system_or_a_choice(relay, visit):
    await relay.commit(Commit().append("job", "\x1b[0mplain"))
    page = await visit("streams/job", options={"color_scheme": "dark"})
    await expect(page.locator(".xterm-rows")).to_have_css("color", "rgb(221, 226, 234)")
    await page.get_by_text("Full access").click()
    await button(page, "Light").click()
    await expect(page.locator(".xterm-rows")).to_have_css("color", "rgb(32, 36, 44)")
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
