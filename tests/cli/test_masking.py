import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.processes import spawn, succeeds
from tests.support.reading import stored_with
from tests.support.terminal import read_until
from trilane.cli.masking import Masker, secrets_of


def masked(secrets, parts, eager=0):
    masker = Masker(dict.fromkeys(secrets, "X"), eager)
    return b"".join(map(masker.feed, parts)) + masker.feed(b"", final=True)


words = st.text("abc", max_size=12).map(str.encode)


@given(st.lists(words.filter(lambda word: 1 < len(word) < 6), max_size=3), st.lists(words))
def test_where_the_reads_fall_changes_nothing_and_no_byte_of_a_secret_is_left(secrets, parts):
    text = b"".join(parts)
    covered = {
        at + n
        for s in secrets
        for at in range(len(text))
        if text.startswith(s, at)
        for n in range(len(s))
    }
    result = masked(secrets, parts)
    assert result == masked(secrets, [text])
    assert result.replace(b"[masked X]", b"") == bytes(
        b for n, b in enumerate(text) if n not in covered
    )


def test_only_what_may_begin_a_secret_is_held_back():
    assert Masker({b"hunter22": "X"}).feed(b"a hunt") == b"a "
    typed = [bytes([key]) for key in b"hunter22 hum"]
    assert masked([b"hunter22"], typed, eager=3) == b"hun[masked X] hum"


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        *(
            (name, "s3cr3t-value", ["s3cr3t-value"])
            for name in (
                "OPENAI_API_KEY",
                "PGPASSWORD",
                "gh_token",
                "AWS_SECRET_ACCESS_KEY",
                "npm_config__authToken",
                "DB_PASS",
                "API_TOKENS",
                "MINIMAX_API_TOKEN",
                "SSHPASS",
                "ENCRYPTIONKEY",
            )
        ),
        ("DATABASE_URL", "postgres://me:p%40ssword@db/x", ["p%40ssword", "p@ssword"]),
        ("DATABASE_URL", "postgres://me:abc/123def@db/x", ["abc/123def"]),
        ("DATABASE_URL", "postgres://u:hunter22@db/x?user=me@corp", ["hunter22"]),
        ("AMQP", "amqp://a:first-1@h1,amqp://b:second-2@h2", ["first-1", "second-2"]),
        ("DATABASE", "host=x password = 'hunter22'", ["hunter22"]),
        ("HEADER", "Authorization: Bearer 0123456789abcdef", ["0123456789abcdef"]),
        ("OPTIONS", "--sort-key=production --api-key=hunter22", ["hunter22"]),
        ("HOMEPAGE", "http://host:8080/people/@someone", []),
        ("JDBC_URL", "jdbc:mysql://db/x?user=u&password=hunter22&ssl=1", ["hunter22"]),
        ("STORAGE", "AccountName=n;AccountKey=c2VjcmV0==;Suffix=x", ["c2VjcmV0=="]),
        ("A_TOKEN", "eyJhbGci.eyJzdWIi.0123456789abcdef", ["0123456789abcdef"]),
        ("SSH_KEY", "line one\nline two\n", ["line one\nline two", "line one\r\nline two"]),
        *(
            (name, "ordinary-value", [])
            for name in (
                "GIT_AUTHOR_NAME",
                "MAX_TOKENS",
                "PWD",
                "KEYBOARD",
                "PATH",
                "AUTH_MODE",
                "GIT_CONFIG_KEY_0",
            )
        ),
        ("SSH_AUTH_SOCK", os.devnull, []),
        ("USE_AUTH", "true", []),
    ],
)
def test_which_values_look_secret(name, value, secrets):
    assert list(secrets_of({name: value}, ())) == list(map(str.encode, secrets))


def test_each_line_of_a_key_is_masked_and_an_overlap_only_once():
    key = "-----BEGIN KEY-----\n0123456789abcdef\nfedcba9876543210\n-----END KEY-----"
    shown = masked(secrets_of({"KEY": key}, ()), [key.replace("\n", " ").encode()])
    assert shown == b"-----BEGIN KEY----- [masked X] [masked X] -----END KEY-----"
    assert masked([b"xxxxxx"], [b"x"] * 40) == b"[masked X]"


def test_15_a_secret_printed_across_two_reads_never_leaves(process, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "first-half-second-half")
    monkeypatch.setenv("TRILANE_TOKEN", process.token)
    script = f"printf 'key first-half'; read x; echo -second-half; env; cat {process.data}/token"
    with spawn("run", "--stream", "s", "--", "sh", "-c", script) as run, spawn("tail", "s") as tail:
        read_until(run.stdout.fileno(), b"key first-half")
        read_until(tail.stdout.fileno(), b"key ")
        shown, _ = run.communicate(b"\n", timeout=30)
    assert b"MY_API_KEY=first-half-second-half" in shown
    for format in ("text", "jsonl", "asciicast"):
        exported = succeeds("export", "s", "--format", format).stdout
        assert b"MY_API_KEY=[masked MY_API_KEY]" in exported
        assert not any(part in exported for part in (b"-half", process.token.encode()))
    assert stored_with(process, "-half") == []


def test_masking_and_the_token_can_be_chosen(process, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "not masked")
    monkeypatch.setenv("PIN", "1234")
    monkeypatch.setenv("TRILANE_TOKEN", process.token)
    script = 'echo "$A_TOKEN, $PIN, ${TRILANE_TOKEN:+passed}"'
    succeeds(
        "run", "--stream", "s", "--no-mask", "--mask", "PIN", "--pass-token", "sh", "-c", script
    )
    assert succeeds("tail", "s").stdout == b"not masked, [masked PIN], passed\r\n"
