import fcntl
import json
import os
import random
import select
import signal
import sys
import termios

import pytest

from tests.support.clock import wait_until
from tests.support.processes import spawn, trilane
from tests.support.terminal import read_until


def listing(*arguments):
    return [json.loads(line) for line in trilane("ls", "--json", *arguments).stdout.splitlines()]


def assert_one_line(result, words):
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("trilane: ")
    assert words in line
    assert (result.stdout, result.returncode != 0) == (b"", True)


@pytest.mark.parametrize(
    "data",
    [b"", b"\xef\xbb\xbfa\r\n\0", b"cut \xf0\x9f", random.Random(1).randbytes(2_000_000)],
    ids=["empty", "text", "half a character", "random"],
)
def test_tail_prints_what_was_piped(process, data):
    piped = trilane("pipe", "s", input=data)
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, b"", b"")
    tailed = trilane("tail", "s")
    assert (tailed.returncode, tailed.stdout, tailed.stderr) == (0, data, b"")


def test_piping_again_appends_and_tail_can_start_anywhere(process):
    for data in (b"a", b"b", b"c"):
        trilane("pipe", "s", input=data)
    assert trilane("tail", "s", "--from", "1").stdout == b"bc"
    assert trilane("tail", "s", "--last", "1").stdout == b"c"
    assert trilane("tail", "s", "--cursor", "mine").stdout == b"abc"
    trilane("pipe", "s", input=b"d")
    assert trilane("tail", "s", "--cursor", "mine").stdout == b"d"


def test_output_is_live_and_no_follow_stops_at_the_head(process):
    with spawn("tail", "s") as tail, spawn("pipe", "s") as pipe:
        pipe.stdin.write(b"no newline yet")
        read_until(tail.stdout.fileno(), b"no newline yet")
        assert trilane("tail", "s", "--no-follow").stdout == b"no newline yet"
        pipe.stdin.close()
        assert (pipe.wait(), tail.wait()) == (0, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_a_pipe_and_stops_a_tail_quietly(process, number):
    with spawn("tail", "s") as tail, spawn("pipe", "s") as pipe:
        pipe.stdin.write(b"a")
        read_until(tail.stdout.fileno(), b"a")
        for command in (tail, pipe):
            command.send_signal(number)
            assert (command.wait(), command.stderr.read()) == (-number, b"")
    assert listing()[0]["status"] == "cancelled"


def test_a_closed_pipe_is_no_error_and_does_not_move_the_cursor_past_the_unread(process):
    data = b"0123456789" * 500_000
    trilane("pipe", "s", input=data)
    with spawn("tail", "s", "--cursor", "c") as tail:
        assert tail.stdout.read(5) == b"01234"
        tail.stdout.close()
        assert (tail.wait(), tail.stderr.read()) == (0, b"")
    assert len(trilane("tail", "s", "--cursor", "c").stdout) > len(data) - 200_000


def test_ls(process):
    empty = trilane("ls")
    assert (empty.returncode, empty.stdout) == (0, b"")
    for name in ("job/é", "job/a", "other"):
        trilane("pipe", name, input=b"x")
    assert [(e["stream"], e["status"], e["nextOffset"]) for e in listing("job/")] == [
        ("job/a", "completed", 1),
        ("job/é", "completed", 1),
    ]
    heading, row = trilane("ls", "o").stdout.decode().splitlines()
    assert heading.split() == ["STATUS", "CHUNKS", "UPDATED", "STREAM"]
    assert [row.split()[n] for n in (0, 1, -1)] == ["completed", "1", "other"]


def test_mistakes_get_one_line_that_says_what_to_do(process):
    trilane("pipe", "s", input=b"x")
    for arguments, words in [
        (["tail"], "trilane tail --help"),
        (["tial", "s"], "trilane --help"),
        (["tail", "s", "--from", "-1"], "--from"),
        (["tail", "s", "--from", "9"], "pass --from 1"),
        (["tail", "none", "--no-follow"], "trilane ls"),
        (["pipe", "a\x1b[2Jb"], "control characters"),
        (["pipe", b"\xff"], "UTF-8"),
        (["pipe", "$commits"], "belong to the server"),
        (["ls", "--url", "nonsense"], "TRILANE_URL"),
        (["ls", "--url", f"{process.url}?token=wrong"], "TRILANE_TOKEN"),
    ]:
        assert_one_line(trilane(*arguments), words)
    process.kill()
    assert_one_line(trilane("ls"), "trilane serve")


def test_pipe_gives_up_and_says_how_much_was_not_stored(process):
    with spawn("tail", "s") as tail, spawn("pipe", "s", "--retry-for", "1") as pipe:
        pipe.stdin.write(b"a")
        read_until(tail.stdout.fileno(), b"a")
        process.stop()
        pipe.stdin.write(b"12345")
        assert pipe.wait(30) == 1
        assert b"1 chunk, 5 bytes" in pipe.stderr.read()


@pytest.mark.parametrize("size", [2000, 6_000_000], ids=["at the end", "in mid-write"])
def test_an_interrupted_pipe_says_how_much_of_what_it_read_is_not_stored(process, size):
    with spawn("tail", "s") as tail, spawn("pipe", "s") as pipe:
        pipe.stdin.write(b"a")
        read_until(tail.stdout.fileno(), b"a")
        process.stop()
        os.set_blocking(pipe.stdin.fileno(), False)
        written = 0
        while written < size and select.select([], [pipe.stdin], [], 1)[1]:
            written += pipe.stdin.write(b"x" * 2000)
        wait_until(lambda: written < size or not unread(pipe.stdin))
        written -= unread(pipe.stdin)
        pipe.stdin.close()
        pipe.send_signal(signal.SIGINT)
        assert f"{written:,} bytes".encode() in pipe.stderr.read()


def unread(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
