"""Our own framing, against that of websockets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from trilane.server import framing
from trilane_protocol import frames

SIZES = [0, 1, 112, 113, 125, 126, 127, 4095, 4096, 65_522, 65_523, 65_535, 65_536]


def masked(size, opcode=Opcode.BINARY, fin=True):
    return Frame(opcode, (b"0123456" * size)[:size], fin).serialize(mask=True)


@pytest.mark.parametrize("size", SIZES)
def test_writing(size):
    expected = Frame(Opcode.BINARY, frames.wrap(1, 7, bytes(size))).serialize(mask=False)
    assert framing.prefix(1, 7, size) + bytes(size) == expected


@given(st.lists(st.sampled_from(SIZES), min_size=1, max_size=4), st.data())
def test_reading_stops_at_a_frame_that_is_not_all_there(sizes, data):
    wire = [masked(size) for size in sizes]
    start = len(b"".join(wire[:-1]))
    cut = start + data.draw(st.integers(1, min(15, len(wire[-1]) - 1)) | st.just(len(wire[-1]) - 1))
    messages = []
    at, end = framing.scan(b"".join(wire)[:cut], 0, messages)
    assert at == start < cut < end <= start + len(wire[-1])
    assert framing.scan(bytearray(b"".join(wire)), at, messages) == (start + len(wire[-1]),) * 2
    assert messages == [(b"0123456" * size)[:size] for size in sizes]


@pytest.mark.parametrize(
    "other",
    [
        masked(3, Opcode.TEXT),
        masked(0, Opcode.PING),
        masked(200, fin=False),
        b"\xc2" + masked(3)[1:],
    ],
    ids=["text", "ping", "fragment", "reserved bit"],
)
def test_any_other_frame_is_left_whole(other):
    messages = []
    assert framing.scan(masked(1) + other + masked(2), 0, messages) == (7, 7 + len(other))
    assert messages == [b"0"]
