from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire import numbered
from trilane.core.ring import OVERHEAD, Ring, take
from trilane_protocol.batches import pack
from trilane_protocol.limits import MAX_BATCH_BYTES


def ring_of(counts, size):
    ring, offset = Ring(), 0
    for count in counts:
        for batch in pack(offset, numbered(count, offset, size)):
            ring.append(batch)
        offset += count
    return ring, offset


@given(st.lists(st.integers(1, 30), min_size=1), st.sampled_from([0, 3000, 70_000]), st.data())
def test_taking_from_any_offset_up_to_any_other(counts, size, data):
    ring, head = ring_of(counts[:8], size)
    offset = data.draw(st.integers(0, head - 1))
    stop = data.draw(st.integers(offset + 1, head))
    batch = take(ring.batches, offset, stop)
    assert batch.offset == offset < batch.end <= stop
    assert batch.chunks() == numbered(batch.count, offset, size)
    assert batch.count == 1 or len(batch.body) <= MAX_BATCH_BYTES
    assert size or batch.end == stop


def test_a_whole_batch_is_handed_on_as_it_is():
    ring, _ = ring_of([50, 50, 50], 1000)
    assert take(ring.batches, 50, 150) is ring.batches[1]


def test_shrinking_drops_the_oldest():
    ring, head = ring_of([1] * 10, 8)
    each = 11 + OVERHEAD
    assert (ring.shrink(3 * each + 1), ring.size) == (7 * each, 3 * each)
    assert take(ring.batches, 6, head) is None
    assert take(ring.batches, 7, head).count == 3
    assert take(ring.batches, head, head + 1) is None


def test_it_holds_only_contiguous_offsets():
    ring, _ = ring_of([2], 0)
    ring.append(pack(5, ["x"])[0])
    assert [batch.offset for batch in ring.batches] == [5]
    assert ring.size == 3 + OVERHEAD
