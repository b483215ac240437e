import json
import queue
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import trilane
from tests.support.clock import wait_until
from tests.support.processes import fails, spawn, succeeds
from tests.support.terminal import read_until

EXAMPLES = Path(__file__).parent.parent / "examples"


def example(name, *arguments):
    return spawn(*arguments, command=(sys.executable, EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("stop", [("send", "chat/1", "bye"), ("cancel", "chat/1")])
def test_the_chat_agent(process, stop):
    with example("chat_agent", "chat/1", "Why?") as agent, spawn("tail", "chat/1") as tail:
        read_until(tail.stdout.fileno(), rb"You asked: Why\?")
        succeeds("send", "chat/1", "And how?")
        process.crash()
        read_until(tail.stdout.fileno(), rb"You asked: And how\?")
        assert b"agent for chat/1" in succeeds("agents").stdout
        succeeds(*stop)
        assert (agent.wait(30), tail.wait(30)) == (0, 0)
    status = json.loads(succeeds("ls", "--json").stdout)["status"]
    assert status == ("cancelled" if "cancel" in stop else "completed")
    assert succeeds("tail", "chat/1").stdout.count(b"> And how?") == 1


def test_the_worker_pool(process):
    with trilane.blocking.connect() as relay:
        for start in range(0, 2000, 500):
            commit = trilane.Commit()
            for number in range(start, start + 500):
                commit.send(f"words/{number % 5}", "word " * number)
            relay.commit(commit)
        with example("worker_pool"):
            next(relay.subscribe("counted/words/0"))
        with example("worker_pool"), example("worker_pool"):
            assert (
                succeeds("inbox", "send", "words/a", "three small words", "--wait").stdout == b"3"
            )
            assert "not text" in fails("inbox", "send", "words/b", "7", "--json", "--wait")
            wait_until(lambda: not any(relay.inboxes.messages()))
    for inbox in range(5):
        counts = succeeds("tail", f"counted/words/{inbox}", "--no-follow").stdout.split()
        assert list(map(int, counts)) == list(range(inbox, 2000, 5))


def test_the_projection(process):
    payments, totals = [(f"account{n % 7}", n) for n in range(20_000)], Counter()
    for account, amount in payments:
        totals[account] += amount
    chunks = [f"{account} {amount}" for account, amount in payments]
    with trilane.blocking.connect() as relay:
        relay.commit(
            trilane.Commit().append("payments", [*chunks, "junk", "late 1"], end="completed")
        )
        with example("projection"):
            next(relay.records.watch("balances"))
        with example("projection") as one, example("projection") as other:
            process.crash()
            assert (one.wait(60), other.wait(60)) == (1, 1)
            succeeds(*one.stderr.read().decode().partition(": trilane ")[2].split())
        with example("projection") as last:
            assert last.wait(30) == 0
        assert {r.id: r.value for r in relay.records.list("balances")} == {**totals, "late": 1}


def test_the_agent_that_waits_for_approval(process):
    with trilane.blocking.connect() as relay, example("approval", "job"):
        assert next(relay.decisions.watch()).id == "job/drop"
    process.crash()
    succeeds("answer", "job/drop", "yes")
    for printed in (b"dropped\n", b"it was done before\n"):
        with example("approval", "job") as agent:
            assert agent.stdout.read() == printed
    assert succeeds("tail", "job").stdout == b"dropped orders_2019\n"


def test_the_bridge(process, monkeypatch):
    posts, statuses = queue.Queue(), [500]

    class Channel(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status := statuses.pop() if statuses else 200)
            self.end_headers()
            if status == 200:
                posts.put(body["text"])

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Channel) as channel, trilane.blocking.connect() as relay:
        threading.Thread(target=channel.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{channel.server_port}"
        with example("decision_bridge", url):
            relay.decisions.ask("Go?", ["yes"], id="d")
            assert posts.get(timeout=30) == "Go? Answer d: ['yes']"
            wait_until(lambda: not any(relay.inboxes.messages()))
        relay.decisions.answer("d", "yes")
        with example("decision_bridge", url):
            assert posts.get(timeout=30) == "d is answered: yes"
        channel.shutdown()
        assert relay.cursors.get("$decisions", "bridge").offset == 2


def test_the_reconcile_loop(process, tmp_path):
    def files():
        return {
            path.name.partition("-")[0]: path.read_text() for path in (tmp_path / "out").glob("*")
        }

    with trilane.blocking.connect() as relay:
        with example("reconcile", tmp_path / "out"):
            for id, text in (("a", "1"), ("../b", "2"), ("a", "3")):
                relay.records.put("files", id, {"text": text})
            wait_until(lambda: files() == {"a": "3", "..%2Fb": "2"})
        succeeds("record", "rm", "files", "a")
        relay.records.put("files", "bad", 7)
        with example("reconcile", tmp_path / "out"):
            wait_until(lambda: (relay.records.get("files-status", "bad").value or {}).get("error"))
        assert files() == {"..%2Fb": "2"}
