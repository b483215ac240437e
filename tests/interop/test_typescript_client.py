"""The published TypeScript client. Its cases are in interop/client.test.js."""


def test_the_typescript_client(vitest, process, finished_run):
    server = {"SERVER_URL": process.url, "SERVER_TOKEN": process.token}
    passed = vitest("client.test.js", "--testTimeout=20000", RUN_FILE=str(finished_run), **server)
    assert passed == 16
