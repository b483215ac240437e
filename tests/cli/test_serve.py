import os
import signal
import socket
import stat

import pytest

from tests.support.processes import ServerProcess, spawn, trilane
from tests.support.terminal import read_until


def test_the_token_is_made_once_kept_private_and_not_logged(process):
    token = process.token
    assert len(token) >= 32
    assert stat.S_IMODE((process.data / "token").stat().st_mode) == 0o600
    assert process.url.startswith("http://127.0.0.1:")
    process.crash()
    assert process.token == token
    assert token not in process.log
    assert trilane("ls").returncode == 0


def test_the_token_is_shown_on_a_terminal(tmp_path):
    near, far = os.openpty()
    with spawn("serve", "--port", "0", "--data", tmp_path / "data", stderr=far):
        lines = rb"TRILANE_TOKEN=(\S+)\s+The console is at http://127.0.0.1:\d+/#/\?token=\1\s"
        shown = read_until(near, lines)[1]
    os.close(near)
    os.close(far)
    assert shown == (tmp_path / "data/token").read_bytes().strip()


def test_a_token_file_as_an_editor_saves_it(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/token").write_bytes(b"\xef\xbb\xbfmine\r\n")
    with ServerProcess(tmp_path / "data") as server:
        assert trilane("ls", "--url", server.url).returncode == 0
        assert trilane("ls", "--url", f"{server.url}?token=mine").returncode == 0
    assert stat.S_IMODE((tmp_path / "data/token").stat().st_mode) == 0o600


def test_a_token_from_the_environment_is_not_written_down(tmp_path, monkeypatch):
    monkeypatch.setenv("TRILANE_TOKEN", "from-the-environment")
    with ServerProcess(tmp_path / "data") as server:
        assert trilane("ls", "--url", server.url).returncode == 0
        monkeypatch.delenv("TRILANE_TOKEN")
        assert b"needs a token" in trilane("ls", "--url", server.url).stderr
    assert not (tmp_path / "data/token").exists()


def test_options_are_also_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("TRILANE_NO_AUTH", "1")
    with ServerProcess(tmp_path / "data") as server:
        assert trilane("ls", "--url", server.url).returncode == 0
    assert not (tmp_path / "data/token").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_even_with_a_silent_peer(process, number):
    trilane("pipe", "s", input=b"kept")
    with socket.create_connection(("127.0.0.1", process.port)) as silent:
        silent.sendall(b"GET /healthz HTTP/1.1\r\n")
        assert process.stop(number) == 0
    assert "Traceback" not in process.log
    assert not (process.data / "trilane.db-wal").exists()
    process.start()
    assert trilane("tail", "s").stdout == b"kept"


def test_what_keeps_it_from_starting_is_one_line(process, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/trilane.db").write_text("x" * 200)
    for arguments, words in [
        (["--port", str(process.port)], "pass --port"),
        (["--data", process.data], "in use by another Trilane"),
        (["--data", tmp_path / "file"], "is a file"),
        (["--data", tmp_path / "file/below"], "Not a directory"),
        (["--data", tmp_path / "foreign"], "trilane.db is damaged"),
        (["--no-auth", "--host", "0.0.0.0"], "loopback"),
        (["--port", "70000"], "--port"),
        (["--data", ""], "is empty"),
        (["--trusted-proxies", "10.0.0.1,proxy"], "'proxy' does not appear to be"),
    ]:
        result = trilane("serve", "--port", "0", *arguments)
        (line,) = result.stderr.decode().splitlines()
        assert words in line
        assert result.returncode != 0
