import asyncio
import json

import pytest

import trilane
from tests.support.clock import until
from tests.support.reading import listed, texts, waiting

pytestmark = pytest.mark.both_stores

YES_NO = ["yes", "no"]


def scoped(server, key, subject, *rights):
    return server.relay(token=trilane.mint_token(key, subject=subject, prefixes="d", rights=rights))


async def test_the_outcome_says_how_by_whom_and_when_and_every_attempt_is_kept(server, relay):
    key = await relay.tokens.signing_key()
    async with scoped(server, key, "bot", "ask") as bot, scoped(server, key, "al", "answer") as al:
        asking = asyncio.create_task(bot.ask("Go?", YES_NO, id="d", subject="rm -rf \ud83d"))
        await until(lambda: waiting(server))
        with pytest.raises(trilane.Refused, match="right answer"):
            await bot.decisions.answer("d", "yes")
        with pytest.raises(trilane.Refused, match="the choices are 'yes', 'no'"):
            await al.decisions.answer("d", "Yes")
        won = await al.decisions.answer("d", "no", note="not on a Friday")
        assert await asking == "no"
    with pytest.raises(trilane.Conflict, match="al has answered 'no'") as late:
        await relay.decisions.answer("d", "yes")
    assert late.value.details["outcome"]["choice"] == "no"
    assert (won.status, won.asked_by, won.decided_by) == ("answered", "bot", "al")
    assert (won.subject, won.note) == ("rm -rf \ud83d", "not on a Friday")
    assert won.asked_at <= won.decided_at
    assert await relay.decisions.get("d") == won
    assert [(a.by, a.choice, a.result) for a in await listed(relay.decisions.answers("d"))] == [
        ("al", "Yes", "invalid"),
        ("al", "no", "won"),
        ("$root", "yes", "late"),
    ]
    log = [json.loads(line)["status"] for line in await texts(relay, "$decisions")]
    assert log == ["pending", "answered"]


async def test_asking_again_gets_the_same_decision_unless_its_content_differs(server, relay):
    question = {"id": "d", "subject": "s", "timeout": 60, "default": "no"}
    first = await relay.decisions.ask("Go?", YES_NO, **question)
    await server.crash()
    assert await relay.decisions.ask("Go?", YES_NO, **question) == first
    await relay.decisions.answer("d", "yes")
    assert await relay.ask("Go?", YES_NO, **question) == "yes"
    for field, value in {"subject": "t", "timeout": 61, "default": "yes"}.items():
        with pytest.raises(trilane.Conflict, match=f"different '{field}'"):
            await relay.ask("Go?", YES_NO, **question | {field: value})
    await relay.decisions.delete("d")
    assert (await relay.decisions.ask("Stop?", YES_NO, id="d")).status == "pending"
    assert await listed(relay.decisions.answers("d")) == []


@pytest.mark.parametrize(("default", "status"), [("no", "defaulted"), (None, "expired")])
async def test_a_deadline_holds_across_a_restart(server, clock, default, status):
    async with server.relay() as relay:
        asked = await relay.decisions.ask("Go?", YES_NO, id="d", timeout=30, default=default)
    await server.crash()
    await clock.advance(31)
    async with server.relay() as relay:
        await server.services.committer.settled()
        (found,) = await listed(relay.decisions.list(all=True))
        assert (found.status, found.choice, found.decided_by) == (status, default, None)
        assert found.decided_at == asked.deadline
        with pytest.raises(trilane.Conflict, match="deadline has passed"):
            await relay.decisions.answer("d", "yes")


async def test_a_cancel_gives_no_choice_whatever_the_default(server, relay, other):
    asking = asyncio.create_task(relay.ask("Go?", YES_NO, id="d", timeout=60, default="yes"))
    await until(lambda: waiting(server))
    with pytest.raises(trilane.Conflict, match="cancel it first"):
        await other.decisions.delete("d")
    assert (await other.decisions.cancel("d")).decided_by == "$root"
    with pytest.raises(trilane.Undecided, match="was cancelled"):
        await asking


@pytest.mark.parametrize("lead", [0, 1, 10, 20])
async def test_with_20_answers_racing_a_deadline_one_outcome_stands(server, relay, clock, lead):
    """``lead`` of them are sent before it. All may reach the disk only after it."""
    choices = [str(n) for n in range(21)]
    await relay.decisions.ask("Which?", choices, id="d", timeout=2, default="20")
    asking = asyncio.create_task(relay.decisions.get("d", wait=None))
    wires = [await server.wire() for _ in range(20)]
    for number, wire in enumerate(wires):
        if number == lead:
            await clock.advance(2.001, step=2.001)
        await wire.send("answer", decision="d", key="k" * 16, choice=str(number))
        await asyncio.sleep(0)
    replies, outcome = [await wire.receive() for wire in wires], await asking
    assert {reply.get("outcome", reply)["choice"] for reply in replies} == {outcome.choice}
    won = [n for n, reply in enumerate(replies) if reply["op"] == "decision"]
    assert won == ([] if outcome.status == "defaulted" else [int(outcome.choice)])
    assert all(number < lead for number in won)
    assert len(await listed(relay.decisions.answers("d"))) == 20
    assert len(await texts(relay, "$decisions")) == 2


async def test_questions_and_answers_ride_the_interactive_lane_and_can_be_sent_again(server):
    agent, person = await server.wire(), await server.wire()
    assert (await person.ask("watch", decisions=True, id=1))["entries"] == []
    await person.send("go-on", request=1)
    await agent.ask("ask", decision="d", title="Go?", choices=YES_NO, wait=True, id=1)
    question = await person.receive()
    answers = [await person.ask("answer", decision="d", key="k" * 16, choice="no") for _ in "12"]
    told = await agent.receive()
    assert question["entries"][0]["title"] == "Go?"
    assert (answers[0], told["choice"], told["attempts"]) == (answers[1], "no", 1)
    assert {message.lane for message in (question, *answers, told)} == {1}


async def test_a_watch_has_the_pending_and_their_outcomes_also_across_a_break(server, relay):
    for id in ("d/old", "d/1", "other"):
        await relay.decisions.ask("Go?", YES_NO, id=id)
    await relay.decisions.answer("d/old", "no")
    watch = relay.decisions.watch("d/")
    assert (await anext(watch))[:2] == ("d/1", "pending")
    port = server.port
    await server.restart(port=0)
    async with server.relay() as meanwhile:
        await meanwhile.decisions.answer("d/1", "yes")
    await server.restart(port=port)
    assert (await anext(watch))[:3] == ("d/1", "answered", "yes")
    assert [one.id for one in await listed(relay.decisions.list())] == ["other"]


@pytest.mark.parametrize(
    ("choices", "options", "field"),
    [
        ([], {}, "choices"),
        ("yes", {}, "choices"),
        (["a", "a"], {}, "choices"),
        (["a\n"], {}, "choices"),
        (["a"], {"default": "a"}, "timeout"),
        (["a"], {"default": "b", "timeout": 1}, "default"),
    ],
)
async def test_a_bad_question_is_refused_by_its_field(relay, choices, options, field):
    with pytest.raises(trilane.Refused, match=field):
        await relay.ask("Go?", choices, **options)
