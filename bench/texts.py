"""What is streamed. Each kind of text is the same on every run."""

import random
import sysconfig
from functools import cache, lru_cache
from pathlib import Path


@cache
def _source_code() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8", "replace") for file in files)


@cache
def _build_log() -> str:
    """A compiler's output, with colours, progress lines and warnings that quote source."""
    draw, lines = random.Random(1), _source_code().splitlines()
    words = sorted({word for word in _source_code().split() if word.isidentifier()})
    log = []
    for number in range(30_000):
        path = "/".join(draw.sample(words, 3))
        log.append(f"\r\x1b[K[{number}/30000] \x1b[32mBuilding C object {path}.c.o\x1b[0m\r\n")
        if draw.random() < 0.2:
            log.append(
                f"\x1b[1m{path}.c:{draw.randrange(900)}:\x1b[0m \x1b[1;35mwarning:\x1b[0m unused "
                f"variable \u2018{draw.choice(words)}\u2019\r\n     | {draw.choice(lines)}\r\n"
            )
    return "".join(log)


@cache
def _non_ascii() -> str:
    """Made-up words in Cyrillic, Greek, Chinese and Hindi letters, with emoji."""
    draw = random.Random(2)
    scripts = [(0x430, 0x44F), (0x3B1, 0x3C9), (0x4E00, 0x9FA5), (0x915, 0x939), (0x1F600, 0x1F64F)]
    words = []
    for low, high in draw.choices(scripts, [4, 2, 4, 2, 1], k=200_000):
        words.append("".join(chr(draw.randint(low, high)) for _ in range(draw.randint(1, 6))))
    return " ".join(words)


_CORPORA = {"source": _source_code, "log": _build_log, "non-ascii": _non_ascii}
KINDS = ("filler", *_CORPORA)

#: Streams take their chunks from this many different starts, so that crossed streams are noticed.
VARIANTS = 13


def variants(count: int, size: int, kind: str, streams: int) -> list[tuple[str, ...]]:
    """Stream n takes number n % VARIANTS of these."""
    text = chunks(count + VARIANTS, size, kind)
    return [text[start : start + count] for start in range(min(streams, VARIANTS))]


@lru_cache(maxsize=2)
def chunks(count: int, size: int, kind: str = "filler") -> tuple[str, ...]:
    """Chunks of about ``size`` bytes, each unlike its neighbours."""
    if kind == "filler":
        return tuple(f"{number:x}".rjust(size, ".")[-size:] for number in range(count))
    text = _CORPORA[kind]()
    length = max(round(size * len(text) / len(text.encode())), 1)
    period = len(text)
    text *= length // period + 2
    starts = (number * length % period for number in range(count))
    return tuple(text[start : start + length] for start in starts)
