import json
import sys
from collections import Counter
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
