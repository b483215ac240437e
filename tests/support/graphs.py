import json

from tests.support.reading import listed, texts


def graph(run="r", /, **tasks):
    """Each task has an input, unless it has a command."""
    found = [
        {"id": id, **({} if "command" in t else {"input": id}), **t} for id, t in tasks.items()
    ]
    return {"run": run, "tasks": found}


async def statuses(relay, run="r"):
    return {task.id: task.status for task in await listed(relay.tasks.list(run))}


async def events(relay, run="r"):
    return list(map(json.loads, await texts(relay, run)))


async def claim_all(relay, run="r", **options):
    found = {}
    while task := await relay.tasks.claim(run, wait=0, **options):
        found[task.id] = task
    return found


def _uses(task):
    for writes, field in ((False, "reads"), (True, "writes")):
        for use in task.get(field, ()):
            path, symbols = (use, None) if isinstance(use, str) else (use["path"], use["symbols"])
            yield writes, [part for part in path.split("/") if part not in ("", ".")], symbols


def conflict(one, other):
    """The plain way, pair by pair."""
    return bool(one.get("exclusive") or other.get("exclusive")) or any(
        (w1 or w2)
        and p1[: len(p2)] == p2[: len(p1)]
        and not (p1 == p2 and s1 and s2 and set(s1).isdisjoint(s2))
        for w1, p1, s1 in _uses(one)
        for w2, p2, s2 in _uses(other)
    )


def random_tasks(rng, count):
    def uses():
        paths = [
            ".",
            "src",
            "./src/",
            "src/a",
            "src/b",
            "src/b/c",
            "srcs",
            "doc",
            "doc/x",
            "y",
            "z",
        ]
        for path in rng.choices(paths, [0.2, 1, 1, *[3] * 8], k=rng.choice([0, 1, 1, 2])):
            narrowed = {"path": path, "symbols": rng.sample("fgh", rng.randint(1, 2))}
            yield narrowed if rng.random() < 0.3 else path

    def earlier(number):
        return [f"t{n}" for n in rng.sample(range(number), min(number, rng.choice([0, 0, 1, 2])))]

    return [
        {
            "id": f"t{number}",
            "input": number,
            "after": earlier(number),
            "afterAny": earlier(number),
            "reads": list(uses()),
            "writes": list(uses()),
            "priority": rng.randint(-2, 2),
            "exclusive": rng.random() < 0.05,
        }
        for number in range(count)
    ]
