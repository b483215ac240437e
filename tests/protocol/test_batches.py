from hypothesis import given
from hypothesis import strategies as st

from trilane_protocol import data
from trilane_protocol.batches import merge, pack
from trilane_protocol.text import ByteEncoder, byte_decoder

awkward = st.text(st.sampled_from('a",\\[]\n\0é🔥\udc80'), max_size=6)
chunk_lists = st.lists(
    awkward | st.builds(lambda text, n: text * n, awkward, st.integers(0, 20_000)), min_size=1
)


def opened(batches):
    return [chunk for batch in batches for chunk in batch.chunks()]


@given(chunk_lists)
def test_packing_and_merging_keep_chunks_and_bound_frames(chunks):
    template = data.data_template('"' * 512, batched=True)
    singles = [batch for n, chunk in enumerate(chunks, 2**52) for batch in pack(n, [chunk])]
    for batches in (pack(2**52, chunks), list(merge(singles))):
        assert opened(batches) == chunks
        assert [batch.offset for batch in batches] == [2**52] + [b.end for b in batches[:-1]]
        for batch in batches:
            assert batch.count == 1 or 13 + len(template % (batch.offset, batch.body)) <= 64 << 10


@given(st.lists(awkward, min_size=1), st.data())
def test_cutting(chunks, draws):
    start = draws.draw(st.integers(0, len(chunks) - 1))
    stop = draws.draw(st.integers(start + 1, len(chunks) + 2))
    cut = pack(10, chunks)[0].cut(10 + start, 10 + stop)
    assert (cut.offset, cut.count) == (10 + start, len(chunks[start:stop]))
    assert cut.chunks() == chunks[start:stop]


def to_bytes(chunks):
    encoder = ByteEncoder()
    return b"".join(map(encoder.encode, chunks)) + encoder.encode("", final=True)


@given(
    st.lists(st.binary(max_size=5) | st.sampled_from([b"\xf0\x9f", b"\x92\x80", b"\xed\xa0\xbd"]))
)
def test_any_bytes_survive_any_cuts(pieces):
    decoder = byte_decoder()
    chunks = [*map(decoder.decode, pieces), decoder.decode(b"", final=True)]
    assert to_bytes(opened(pack(0, chunks))) == b"".join(pieces)


def test_halves_are_joined_even_when_the_low_one_looks_like_an_escaped_byte():
    assert to_bytes(["a\ud83d", "", "\udc80", "\udc80"]) == "a💀".encode() + b"\x80"


def test_a_half_with_no_partner_is_replaced():
    assert to_bytes(["\ud83d", "a\udd25", "\ud83d"]) == "\ufffda\ufffd\ufffd".encode()
