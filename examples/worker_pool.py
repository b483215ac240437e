"""Four workers over the inboxes under words/. Each inbox is worked on in order, by one at a time.

    python examples/worker_pool.py
    trilane inbox send words/alice "count these four words" --wait
    trilane tail counted/words/alice

Start it as often as you like, and kill it whenever you like: each message is counted once.
"""

import asyncio

import trilane


async def handle(claim: trilane.Claim) -> None:
    commit = trilane.Commit()
    for message in claim.messages:
        if isinstance(message.body, str):
            count = len(message.body.split())
            commit.append(f"counted/{claim.inbox}", f"{count}\n").ack(message, receipt=count)
        else:
            commit.retry(message, "the body is not text", delay=0.1)
    # The results and the acks are stored together, and only if the claim is still ours.
    await claim.commit(commit, release=True)


async def worker(relay: trilane.Relay) -> None:
    while claim := await relay.inboxes.claim("words/", limit=10, ttl=3):
        try:
            async with claim:
                await handle(claim)
        except trilane.Fenced:
            print(f"{claim.inbox} went to another worker")


async def main() -> None:
    async with trilane.connect() as relay, asyncio.TaskGroup() as pool:
        for _ in range(4):
            pool.create_task(worker(relay))


if __name__ == "__main__":
    asyncio.run(main())
