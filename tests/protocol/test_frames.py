import json
from pathlib import Path

import pytest

from trilane_protocol import frames, jsontext
from trilane_protocol.errors import Refusal
from trilane_protocol.frames import Family, Lane

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())


def cases(kind):
    return pytest.mark.parametrize("vector", VECTORS[kind], ids=lambda vector: vector["name"])


def fields(vector):
    lane, family = Lane[vector["lane"].upper()], Family[vector["family"].upper()]
    return lane, family, vector["seq"], vector["payload"]


@cases("frames")
def test_decodes(vector):
    assert frames.decode(bytes.fromhex(vector["hex"])) == fields(vector)


@cases("frames")
def test_encodes_the_same_bytes(vector):
    lane, family, seq, payload = fields(vector)
    assert frames.wrap(lane, family, jsontext.dumps(payload), seq).hex() == vector["hex"]


@cases("malformed")
def test_refuses_with_the_code(vector):
    with pytest.raises(Refusal) as refused:
        frames.decode(bytes.fromhex(vector["hex"]))
    assert refused.value.code == vector["error"]


@pytest.mark.parametrize(
    "payload",
    [
        b'["\\ud83d", NaN]',
        b'["\\ud83d", -Infinity]',
        b'["\\ud83d", 1e999]',
        b'["\\ud83d", "\xff"]',
        b'["\\ud83d"] x',
    ],
    ids=lambda payload: str(payload[:20]),
)
def test_a_surrogate_does_not_make_the_parser_lenient(payload):
    with pytest.raises(Refusal) as refused:
        frames.decode(frames.wrap(0, 7, payload))
    assert refused.value.code == "invalid-payload-json"
