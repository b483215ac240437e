"""An exactly-once projection: a record of each account's balance, from a stream of payments.

    echo '{"steps": [{"do": "append", "stream": "payments", "chunks": ["alice 5", "alice -2"]}]}' |
        trilane commit
    python examples/projection.py &
    trilane record ls balances

The balances and the cursor move in one commit. So it can be killed at any moment, or run twice at
once, and no payment is missed or counted twice.
"""

import asyncio
import contextlib
import re
import sys
from collections import Counter

import trilane

STREAM, CURSOR = "payments", "balances"


async def apply(relay: trilane.Relay, chunks: list[trilane.Chunk], epoch: int | None) -> None:
    start = end = chunks[0].offset
    amounts = Counter()
    for chunk in chunks:
        if not (payment := re.fullmatch(r"(\S+) (-?\d{1,12})", chunk.text)):
            break
        amounts[payment[1]] += int(payment[2])
        end += 1
    commit = trilane.Commit().move_cursor(STREAM, CURSOR, start, end, epoch=epoch)
    for account, amount in amounts.items():
        record = await relay.records.get("balances", account)
        commit.put("balances", account, (record.value or 0) + amount, version=record.version)
    await relay.commit(commit)
    if end <= chunks[-1].offset:
        await relay.cursors.fail(STREAM, CURSOR, end, "it is no payment")
        raise trilane.Conflict("the cursor has failed")


async def project(relay: trilane.Relay, cursor: trilane.Cursor) -> None:
    # By offset, since a subscription would move a cursor that it was given by itself.
    async with relay.subscribe(STREAM, offset=cursor.offset, epoch=cursor.epoch) as payments:
        async for batch in payments.batches():
            for start in range(0, len(batch), 100):
                await apply(relay, batch[start : start + 100], payments.epoch)


async def main() -> str | None:
    async with trilane.connect() as relay:
        while (cursor := await relay.cursors.get(STREAM, CURSOR)).failed_at is None:
            with contextlib.suppress(trilane.Conflict):  # Look again where the cursor stands.
                return await project(relay, cursor)
    skip = f"trilane cursor reset {STREAM} {CURSOR} --to {cursor.failed_at + 1}"
    return f"offset {cursor.failed_at}: {cursor.error}; to pass it: {skip}"


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
