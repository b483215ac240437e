import { TrilaneError } from "./errors";
import type { Message } from "./frames";
import { type Exchange, Link } from "./link";
import { Subscription } from "./subscription";
import { formOf, textDecoder } from "./text";
import type * as Declared from "./trilane";
import { Watch } from "./watch";

const MOST_INPUT = 65_536;

/** `randomUUID` is only for secure contexts. */
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-").padEnd(16, "-");

function call<Reply>(link: Link, request: Message): Promise<Reply> {
  return new Promise((resolve, reject) => {
    const settle =
      <T>(how: (outcome: T) => void) =>
      (outcome: T) => {
        clearTimeout(timer);
        link.end(exchange);
        how(outcome);
      };
    const exchange: Exchange = {
      request: () => request,
      receive: settle((reply: Message) => resolve(reply as Reply)),
      fail: settle(reject),
    };
    const timer = setTimeout(
      () => exchange.fail(new TrilaneError("unreachable", "the relay has not answered")),
      Math.min(1000 * (link.options.retryFor ?? 30), 2 ** 31 - 1),
    );
    link.begin(exchange);
  });
}

const addressed = (stream: string, attempt: Declared.Attempt = {}) => ({
  stream,
  epoch: attempt.epoch,
  incarnation: attempt.incarnation ?? undefined,
});

function connect(options: Declared.Options = {}): Declared.Relay {
  const link = new Link(options);
  const sender = randomKey();
  let sent = 0;
  const sending = new Map<string, Promise<unknown>>();
  return {
    get state() {
      return link.state;
    },
    get identity() {
      return link.identity;
    },
    now: () => Date.now() + link.skew,
    subscribe: (stream, how = {}) => new Subscription(link, stream, how),
    watch: (which = {}) => new Watch(link, which),
    decisions: (prefix) => new Watch(link, { decisions: true, prefix }),
    async send(stream, input, attempt) {
      if (input.length > 2 * MOST_INPUT) {
        throw new TrilaneError("too-large", `an input is at most ${MOST_INPUT} characters`);
      }
      const content = typeof input === "string" ? { text: input } : { size: input };
      const identified = { sender, messageId: String(++sent), ...addressed(stream, attempt) };
      // One at a time, and none after one that has failed: the rest of a line may mean anything.
      const stored = Promise.resolve(sending.get(stream)).then(() =>
        call(link, { op: "input", ...identified, ...content }),
      );
      sending.set(stream, stored);
      try {
        await stored;
      } finally {
        if (sending.get(stream) === stored) sending.delete(stream);
      }
    },
    async cancel(stream, attempt) {
      // Sent again after a break, it must not reach a retry that has begun meanwhile.
      const meant = attempt ?? (await call<Declared.Attempt>(link, { op: "describe", stream }));
      await call(link, { op: "cancel", ...addressed(stream, meant) });
    },
    answer: (decision, choice, note) =>
      call(link, { op: "answer", decision, choice, note, key: randomKey() }),
    request: (op, fields) => call(link, { ...fields, op }),
    close: () => link.close(new TrilaneError("closed", "the connection was closed")),
  };
}

({ connect, formOf, textDecoder, TrilaneError }) satisfies typeof Declared;

export { connect, formOf, TrilaneError, textDecoder };
