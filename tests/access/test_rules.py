"""Every operation against every right, inside and outside a token's prefix."""

from functools import partial
from typing import get_args

import pytest

import trilane
from tests.support.http import TEXT, get
from tests.support.reading import listed, texts
from tests.support.wire import frame
from trilane import Commit
from trilane.access import rules
from trilane.server import console
from trilane.server.routes import Routes
from trilane_protocol import commands, durable, parser, requests, steps
from trilane_protocol.kinds import KINDS

RIGHTS = ["read", "produce", "steer", "ask", "answer", "submit", "admin"]
SECRET, SHA = "a long and random string", "0" * 64
#: Needs no name; needs a prefix that covers all; needs the server's own token.
ANYWHERE, EVERYWHERE, ROOT = "anywhere", "everywhere", "root"
#: Needs what is under the name and a slash.
UNDER = "under"


def operations(n):
    """Each with the rights that allow it, beside admin. ``n`` is the name that it is for."""
    s, i, r = {"stream": n}, {"inbox": n, "number": 1}, {"collection": n, "record": "r"}
    held, under, cursor = {"lease": n, "token": SECRET}, {"prefix": n}, {**s, "cursor": "c"}
    d, run = {"decision": n}, {"run": n}
    attempt = {**run, "task": "t", "token": SECRET}

    def step(do, rights, **fields):
        return "commit", {"steps": [{"do": do, **fields}]}, rights

    return [
        ("open", {**s, "key": "k"}, "produce"),
        ("produce", {**s, "incarnation": 9, "chunk": "x"}, "produce"),
        ("end", {**s, "incarnation": 9, "seq": 0, "status": "failed"}, "produce"),
        ("subscribe", s, "read"),
        ("checkpoint", {**cursor, "offset": 0, "epoch": 1}, "read"),
        ("list", under, "read"),
        ("watch", under, "read"),
        ("watch", {"only": n}, "read steer"),
        ("watch", {"collection": n}, "read"),
        ("describe", s, "read steer"),
        ("input", {**s, "text": "x"}, "steer"),
        ("cancel", s, "steer"),
        ("ack-input", {**s, "number": 1}, "produce"),
        ("list-viewers", under, ""),
        step("append", "produce", **s),
        step("put", "produce", **r, value=1),
        step("merge", "produce", **r, value=1),
        step("delete", "produce", **r),
        step("move-cursor", "read", **cursor, offset=0, to=0),
        step("fail-cursor", "read", **cursor, offset=0),
        step("reset-cursor", "read", **cursor),
        step("send", "produce steer", inbox=n, body=1),
        step("ack", "produce", **i),
        step("retry", "produce", **i),
        step("requeue", "produce", **i),
        (
            "commit",
            {
                "steps": [{"do": "send", "inbox": "a/", "body": 1}],
                "leases": [held | {"generation": 1}],
            },
            "produce",
        ),
        ("get-record", r, "read"),
        ("list-records", r, "read"),
        ("get-cursor", cursor, "read"),
        ("finish-blob", {"upload": SECRET, "sha256": SHA, "under": n}, "produce"),
        ("acquire", held, "produce"),
        ("renew", held | {"lease": f"$inbox/{n}"}, "produce"),
        ("release", held, "produce"),
        ("list-leases", under, "read"),
        ("claim", {**under, "token": SECRET}, "produce"),
        ("claim", {"inbox": n, "token": SECRET}, "produce"),
        ("receive", {"inbox": n, "token": SECRET}, "produce"),
        ("list-messages", under, "read"),
        ("get-receipt", i, "read"),
        ("ask", {**d, "title": "t", "choices": ["c"]}, "ask"),
        ("answer", {**d, "key": SECRET, "choice": "c"}, "answer"),
        ("cancel-decision", {**d, "key": SECRET}, "ask answer"),
        ("get-decision", d, "read ask answer"),
        ("list-answers", d, "read ask answer"),
        ("list-decisions", under, "read answer"),
        ("watch", {**under, "decisions": True}, "read answer"),
        ("delete-decision", d, ""),
        ("submit-run", {**run, "tasks": "[]"}, "submit"),
        ("steer-run", {**run, "do": "pause"}, "submit steer"),
        ("settle-task", {**run, "task": "t", "attempt": 1, "outcome": "retry"}, "submit steer"),
        ("delete-run", run, ""),
        ("list-runs", under, "read submit"),
        ("get-run", run, "read produce submit steer", UNDER),
        ("list-tasks", run, "read submit", UNDER),
        ("list-attempts", {**run, "task": "t"}, "read submit steer", UNDER),
        ("claim-task", {**run, "token": SECRET}, "produce", UNDER),
        ("await-stop", attempt, "produce", UNDER),
        ("finish-task", {**attempt, "attempt": 1}, "produce", UNDER),
        ("renew", held | {"lease": f"$task/{n}/t"}, "produce", UNDER),
        ("read-chunks", {**s, "offset": 0}, "read"),
        ("find-offset", {**s, "bytes": 1}, "read"),
        ("share", s, "read"),
        ("search", {}, "read", ANYWHERE),
        ("whoami", {}, " ".join(RIGHTS), ANYWHERE),
        ("trim", {**s, "before": 0}, ""),
        ("import", {**s, "key": "k", "offset": 0}, ""),
        ("erase", {**s, "key": "k", "reason": "r"}, ""),
        ("set-retention", s, ""),
        ("set-retention", under, ""),
        ("list-retention", under, ""),
        ("delete", s, ""),
        ("register", {"instance": "i", "capability": {}}, "produce", ANYWHERE),
        ("put-blob-part", {"upload": SECRET, "part": 0, "data": ""}, "produce", ANYWHERE),
        ("get-blob-part", {"sha256": SHA}, "read", ANYWHERE),
        ("ping", {}, " ".join(RIGHTS), ANYWHERE),
        ("credit", {**s, "credit": 1}, " ".join(RIGHTS), ANYWHERE),
        ("unsubscribe", s, " ".join(RIGHTS), ANYWHERE),
        ("withdraw", {"request": 1}, " ".join(RIGHTS), ANYWHERE),
        ("go-on", {"request": 1}, " ".join(RIGHTS), ANYWHERE),
        ("list-agents", {}, "", EVERYWHERE),
        ("erase", {"sha256": SHA, "key": "b", "reason": "r"}, "", EVERYWHERE),
        ("revoke", {"subject": "nobody"}, "", EVERYWHERE),
        ("get-signing-key", {}, "", ROOT),
        ("rotate-signing-key", {"replace": "none"}, "", ROOT),
    ]


def message(op, fields):
    return frame({"op": op, "id": 7, **fields}, family=1 if op == "register" else 7)


async def refusal(wire, op, fields):
    """The error if it is forbidden. That comes at once, ahead of a later ping's reply."""
    await wire.socket.send(message(op, fields))
    await wire.send("ping", id="done")
    forbidden = None
    while (reply := await wire.receive()).get("id") != "done":
        if reply.get("code") == "forbidden" and "this needs" in reply["message"]:
            forbidden = reply
    return forbidden


def test_every_operation_has_a_rule_and_is_walked_here():
    kinds = {*get_args(requests.Request), *KINDS.values(), *get_args(steps.Step)} - {
        commands.Command
    }
    over_http = {durable.Create, durable.Post, durable.Head, durable.Read}
    assert kinds | over_http | {rules.Metrics, rules.Backup} == rules.RULES.keys()
    walked = parser.parse([message(op, fields) for op, fields, *_ in operations("a/x")])
    walked += [step for request in walked for step in getattr(request, "steps", ())]
    assert set(map(type, walked)) == kinds


@pytest.mark.parametrize("prefix", ["a/", ""])
@pytest.mark.parametrize("right", RIGHTS)
async def test_each_is_allowed_by_its_rights_and_under_its_prefix_alone(
    server, mint, right, prefix
):
    wire = await server.wire(token=mint(right, prefix))
    for name in ("a/x", "b/x", "a"):
        for op, fields, rights, *reach in operations(name):
            reaches = {ANYWHERE: True, EVERYWHERE: not prefix, ROOT: False}
            reaches[UNDER] = f"{name}/".startswith(prefix)
            covered = reaches[reach[0]] if reach else name.startswith(prefix)
            # A listing under a wider prefix is narrowed, and a claim or a rule is not.
            covered |= name == "a" and "prefix" in fields and op not in ("claim", "set-retention")
            allowed = covered and right in ("admin", *rights.split())
            assert (await refusal(wire, op, fields) is None) == allowed, (op, fields)


async def test_a_shared_token_follows_its_one_stream_and_does_nothing_else(server, relay, http):
    wire = await server.wire(token=(token := await relay.tokens.share("a/x")))
    free = {"ping", "credit", "unsubscribe", "withdraw", "go-on", "whoami"}
    following = {"subscribe", "describe", "find-offset", "read-chunks"}
    more = [
        ("subscribe", {"stream": "a/x", "cursor": "c"}),
        ("watch", {"only": "a/x", "collection": "a/x"}),
        ("watch", {"only": "a/x", "decisions": True, "prefix": "a/x"}),
    ]
    for op, fields in more:
        assert (await wire.ask(op, id=1, **fields))["op"] == "error"
    for name in ("a/x", "a/xy", "a/x/y", "a"):
        for op, fields, *_ in operations(name):
            allowed = op in free or (name == "a/x" and (op in following or "only" in fields))
            assert (await refusal(wire, op, fields) is None) == allowed, (op, fields)
        await http.put(name, headers=TEXT)
        for method in ("GET", "HEAD", "POST", "PUT", "DELETE"):
            answer = await http.request(
                method, name, content="x", headers=TEXT | {"Authorization": f"Bearer {token}"}
            )
            assert answer.is_success == (name == "a/x" and method in ("GET", "HEAD"))


@pytest.mark.parametrize("right", RIGHTS)
async def test_each_method_on_a_stream_is_allowed_by_its_rights_alone(server, http, mint, right):
    needs = {"PUT": "produce", "POST": "produce", "GET": "read", "HEAD": "read produce"}
    for name in ("a/x", "b/x"):
        await http.put(name, headers=TEXT)
    token = {"Authorization": f"Bearer {mint(right, 'a/')}"}
    for method, rights in (needs | {"DELETE": ""}).items():
        ask = partial(http.request, method, content="x", headers=TEXT | token)
        own, there, absent = [await ask(name) for name in ("a/x", "b/x", "b/y")]
        assert own.is_success == (right in ("admin", *rights.split())), method
        assert (there.status_code, there.text) == (403, absent.text.replace("b/y", "b/x"))
        assert absent.status_code == 403


@pytest.mark.parametrize(
    ("rights", "prefixes", "status"),
    [("read,produce", "ab", 201), ("produce", "ab", 403), ("read,produce", "b", 403)],
)
async def test_a_fork_needs_the_right_to_read_its_source(http, mint, rights, prefixes, status):
    await http.put("a", content="secret", headers=TEXT)
    token = {"Authorization": f"Bearer {mint(rights, list(prefixes))}"}
    answer = await http.put("b", headers=token | {"Stream-Forked-From": "/v1/stream/a"})
    assert answer.status_code == status


async def test_a_refusal_is_the_same_whether_or_not_the_name_exists(server, relay, mint):
    wire = await server.wire(token=mint("read,produce,steer,admin"))
    before = [await refusal(wire, op, fields) for op, fields, *_ in operations("b/x")]
    await relay.commit(Commit().append("b/x", "x").put("b/x", "r", 1).send("b/x", 1))
    await relay.leases.acquire("b/x")
    assert [await refusal(wire, op, fields) for op, fields, *_ in operations("b/x")] == before
    assert await texts(relay, "b/x") == ["x"]


@pytest.mark.parametrize(
    ("rights", "prefix", "metrics", "backup"),
    [
        ("admin", "", 200, 200),
        ("admin", "a/", 403, 403),
        ("read,produce,steer", "", 403, 403),
        ("read", "$metrics", 200, 403),
    ],
)
async def test_http(server, mint, rights, prefix, metrics, backup):
    token = mint(rights, prefix)
    paths = {route.path for route in Routes(None, None, None, None).router(False).routes}
    answers = {path: (await get(server.url + path, token)).status for path in paths}
    open_to_all = {"/healthz": 200, "/readyz": 200, "/agentic": 426}
    open_to_all |= {route.path: 200 for route in console.routes()}
    assert answers == open_to_all | {"/metrics": metrics, "/v1/backup": backup}


async def test_only_an_admin_reads_the_servers_own_streams(server, relay, mint):
    await relay.commit(Commit().append("a/x", "x"))
    for prefix in ("", "$commits"):
        async with server.relay(token=mint("read,produce,steer", [prefix, "a/"])) as reader:
            for attempt in (texts(reader, "$commits"), listed(reader.streams("$"))):
                with pytest.raises(trilane.Refused, match="right admin"):
                    await attempt
            assert [info.stream for info in await listed(reader.streams())] == ["a/x"]
    async with server.relay(token=mint("admin", "")) as admin:
        assert len(await texts(admin, "$commits")) == 1


async def test_listings_and_watches_show_and_name_only_what_is_covered(server, relay, mint):
    names = [f"{folder}/{number}" for folder in "abcde" for number in range(3)]
    commit = Commit()
    for name in names:
        commit.append(name, "x").send(name, 1)
        await relay.leases.acquire(name)
    await relay.commit(commit)
    token, own = mint("read", ["d/", "b/", "b/1", "c/none"]), names[3:6] + names[9:12]
    wire, after, seen = await server.wire(token=token), "", []
    while after is not None:
        page = await wire.ask("list", after=after, limit=2)
        seen, after = seen + [entry["stream"] for entry in page["streams"]], page.get("after")
        assert after in (None, *own)
    assert seen == own
    async with server.relay(token=token) as reader:
        assert [lease.name for lease in await listed(reader.leases.list())] == own
        assert [message.inbox for message in await listed(reader.inboxes.messages())] == own
        watch = reader.watch()
        assert [(await anext(watch)).stream for _ in own] == own
        await relay.commit(Commit().append("a/new", "x").append("d/new", "x"))
        assert (await anext(watch)).stream == "d/new"
        await watch.aclose()


async def test_one_who_only_reads_has_cursors_of_their_own(server, relay, mint):
    await relay.commit(Commit().append("a/x", ["1", "2"]).move_cursor("a/x", "indexer", 0, 1))
    async with server.relay(token=mint("read")) as viewer:
        for expected in (["1", "2"], []):
            chunks = await listed(viewer.subscribe("a/x", cursor="indexer", follow=False))
            assert [chunk.text for chunk in chunks] == expected
        await viewer.cursors.reset("a/x", "indexer")
    assert (await relay.cursors.get("a/x", "indexer")).offset == 1
    assert (await relay.cursors.get("a/x", "$alice$indexer")).epoch


async def test_knowing_a_blobs_hash_gives_nothing(server, relay, mint):
    async with (
        server.relay(token=mint("read,produce", "a/")) as alice,
        server.relay(token=mint("read,produce", "b/", "bob")) as bob,
    ):
        sha256 = await alice.blobs.put(b"private")
        assert await alice.blobs.get(sha256) == await relay.blobs.get(sha256) == b"private"
        with pytest.raises(trilane.NotFound):
            await bob.blobs.get(sha256)
        wire = await server.wire(token=mint("produce", "b/", "bob"))
        known, unknown = [
            await wire.ask("finish-blob", upload=SECRET, sha256=s) for s in (sha256, SHA)
        ]
        assert known == unknown
        await relay.blobs.put(b"private", under="b/shared")
        assert await bob.blobs.get(sha256) == b"private"


async def test_subjects_keep_their_keys_ids_and_instances_apart(server, mint, relay):
    async with (
        server.relay(token=mint("produce")) as alice,
        server.relay(token=mint("produce", subject="bob")) as bob,
    ):
        for one in (alice, bob):
            await one.register("worker")
            done = await one.commit(Commit(key="k", sender="me").send("a/i", 1, id="1"))
            assert (done.repeated, "duplicate" in done.results[0]) == (False, False)
        agents = [(agent.instance, agent.identity) for agent in await listed(relay.agents())]
        assert agents == [("worker", "alice"), ("worker", "bob")]


async def test_a_blob_is_not_filed_under_a_guess(server, mint):
    async with server.relay(token=mint("read,produce", ["a/", "b/"])) as both:
        with pytest.raises(trilane.Refused, match="'under'"):
            await both.blobs.put(b"x")
    async with (
        server.relay(token=mint("produce", ["a/", "$metrics"])) as writer,
        server.relay(token=mint("read", "a/")) as reader,
    ):
        assert await reader.blobs.get(await writer.blobs.put(b"x")) == b"x"


async def test_a_base_client_is_held_to_its_token_too(server, mint):
    worker = await server.wire(extended=False, token=None, query=f"?token={mint('produce')}")
    await worker.send("produce", stream="a/x", incarnation=1, chunk="x")
    for op in ("produce", "subscribe"):
        reply = await worker.ask(
            op, stream="b/x" if op == "produce" else "a/x", incarnation=1, chunk="x"
        )
        assert reply["code"] == "forbidden"
    await server.services.committer.settled()
    assert [s.name for s in await server.services.store.streams("", "", 9)] == ["a/x"]
