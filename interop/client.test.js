// The published TypeScript client, against a server that wants a token. tests/interop runs this,
// after it has relayed the file RUN_FILE to the stream "run" with `trilane pipe`.
import { randomBytes, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { DurableStream, IdempotentProducer, stream } from "@durable-streams/client";
import { expect, test } from "vitest";

const { SERVER_URL, SERVER_TOKEN, RUN_FILE } = process.env;
const JSON_TYPE = "application/json";
const BINARY_TYPE = "application/octet-stream";

const at = (name = randomUUID()) => ({
  url: `${SERVER_URL}/v1/stream/${name}`,
  headers: { Authorization: `Bearer ${SERVER_TOKEN}` },
  backoffOptions: { initialDelay: 1, maxDelay: 1, multiplier: 1, maxRetries: 0 }, // Or for ever.
});
const create = (contentType, more) => DurableStream.create({ ...at(), contentType, ...more });
const stored = (handle, offset) => handle.stream({ offset, live: false });
const numbered = (count, more) => Array.from({ length: count }, (_, n) => ({ n, ...more }));

async function collect(source) {
  const items = [];
  for await (const item of source) items.push(item);
  return items;
}

/** Append and close only once the reader has asked for live data. Returns what it then reads. */
async function follow(handle, live, pieces, consume) {
  let asked;
  const waiting = new Promise((resolve) => (asked = resolve));
  const watched = (url, init) => {
    if (new URL(url).searchParams.get("live") === live) asked();
    return fetch(url, init);
  };
  const response = await stream({ ...at(), url: handle.url, live, fetch: watched });
  const reading = collect(consume(response));
  await waiting;
  for (const piece of pieces) await handle.append(piece);
  await handle.close();
  return reading;
}

test("a wrong token is refused", async () => {
  const handle = await create("text/plain");
  const stranger = { ...at(), url: handle.url, headers: { Authorization: "Bearer wrong" } };
  await expect(stream(stranger)).rejects.toMatchObject({ status: 401 });
  await expect(new DurableStream(stranger).append("x")).rejects.toMatchObject({ status: 401 });
});

test("create, append, head, resume and delete", async () => {
  const handle = await create("text/plain", { body: "one " });
  const head = await handle.head();
  expect(head).toMatchObject({ exists: true, contentType: "text/plain", streamClosed: false });
  await handle.append("twö 🔥");
  expect(await (await stored(handle)).text()).toBe("one twö 🔥");
  expect(await (await stored(handle, head.offset)).text()).toBe("twö 🔥");
  await handle.delete();
  expect(await handle.head()).toEqual({ exists: false });
  await expect(stored(handle)).rejects.toMatchObject({ status: 404 });
});

test("JSON messages keep their boundaries when the client batches them", async () => {
  const handle = await create(JSON_TYPE);
  const messages = [[1, [2]], "two\nlines", null, 1.5, [], ...numbered(50)];
  await Promise.all(messages.map((message) => handle.append(JSON.stringify(message))));
  expect(await (await stored(handle)).json()).toEqual(messages);
});

test("a body of unknown length is appended", async () => {
  const handle = await create(BINARY_TYPE);
  const pieces = [randomBytes(70_000), randomBytes(1), randomBytes(300)];
  await handle.appendStream(ReadableStream.from(pieces));
  expect(Buffer.concat(pieces).equals(await (await stored(handle)).body())).toBe(true);
});

test("a closed stream takes no more", async () => {
  const handle = await create("text/plain", { body: "first ", batching: false });
  const { finalOffset } = await handle.close({ body: "last" });
  expect(await handle.head()).toMatchObject({ streamClosed: true, offset: finalOffset });
  expect(await handle.close()).toEqual({ finalOffset });
  await expect(handle.append("more")).rejects.toMatchObject({ status: 409 });
  expect(await (await stored(handle)).text()).toBe("first last");
});

test("an idempotent producer's batches are stored once and in order", async () => {
  const handle = await create(JSON_TYPE);
  const [messages, errors] = [numbered(200), []];
  const twice = async (url, init) => {
    await (await fetch(url, init)).arrayBuffer();
    return fetch(url, init);
  };
  const options = { maxBatchBytes: 100, fetch: twice, onError: (error) => errors.push(error) };
  const producer = new IdempotentProducer(handle, "agent", options);
  for (const message of messages) producer.append(JSON.stringify(message));
  await producer.close();
  expect(errors).toEqual([]);
  const response = await stored(handle);
  expect(await response.json()).toEqual(messages);
  expect(response.streamClosed).toBe(true);
});

test("a later epoch fences a producer off, and another can claim the next", async () => {
  const handle = await create("text/plain");
  const errors = [];
  async function write(text, options) {
    const onError = (error) => errors.push(error.name);
    const producer = new IdempotentProducer(handle, "agent", { ...options, onError });
    producer.append(text);
    await producer.detach();
  }
  await write("new ", { epoch: 3 });
  await write("stale ", { epoch: 2 });
  await write("claimed", { autoClaim: true });
  expect(errors).toEqual(["StaleEpochError"]);
  expect(await (await stored(handle)).text()).toBe("new claimed");
});

// With `live: false` this client stops after one page, whether or not it is up to date.
test("binary catch-up goes over several pages", async () => {
  const handle = await create(BINARY_TYPE);
  const pieces = Array.from({ length: 35 }, () => randomBytes(100_000));
  for (const piece of pieces) await handle.append(piece);
  expect((await stored(handle)).upToDate).toBe(false);
  const body = await (await handle.stream()).body();
  expect(body.length).toBe(3_500_000);
  expect(Buffer.concat(pieces).equals(body)).toBe(true);
});

test("JSON catch-up goes over several pages", async () => {
  const handle = await create(JSON_TYPE);
  const messages = numbered(70, { text: "é".repeat(25_000) });
  for (const message of messages) await handle.append(JSON.stringify(message));
  expect((await stored(handle)).upToDate).toBe(false);
  expect(await (await handle.stream()).json()).toEqual(messages);
});

for (const live of ["long-poll", "sse"]) {
  test(`text is followed by ${live}, with its leading spaces`, async () => {
    const handle = await create("text/plain", { body: "stored" });
    const pieces = [" a", "  b\n c\n", "\n", " ", "data: 🔥"];
    const read = await follow(handle, live, pieces, (response) => response.textStream());
    expect(read.join("")).toBe(`stored${pieces.join("")}`);
  });

  test(`JSON is followed by ${live}`, async () => {
    const messages = [{ text: " a\r\nb" }, [1, 2], "three"];
    const pieces = messages.map((message) => JSON.stringify(message, null, 1));
    const handle = await create(JSON_TYPE);
    expect(await follow(handle, live, pieces, (r) => r.jsonStream())).toEqual(messages);
  });

  test(`bytes are followed by ${live}`, async () => {
    const pieces = [Buffer.from([0, 255, 13, 10]), randomBytes(1), randomBytes(5000)];
    const read = await follow(await create(BINARY_TYPE), live, pieces, (r) => r.bodyStream());
    expect(Buffer.concat(read).toString("hex")).toBe(Buffer.concat(pieces).toString("hex"));
  });
}

test("a finished run reads as closed text", async () => {
  const handle = await DurableStream.connect(at("run"));
  expect(handle.contentType).toMatch(/^text\/plain/);
  expect(await handle.head()).toMatchObject({ streamClosed: true });
  const response = await handle.stream();
  expect((await collect(response.textStream())).join("")).toBe(readFileSync(RUN_FILE, "utf8"));
  expect(response.streamClosed).toBe(true);
});
