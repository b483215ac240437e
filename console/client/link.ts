// One connection, made again whenever it breaks. It knows no request but whoami and ping.
import { TrilaneError } from "./errors";
import { decode, encode, type Message } from "./frames";
import type { Identity, Options, State } from "./trilane";

const REFUSED = 4401;
/** A page cannot see the server's pings. A connection that is silent for two checks is dead. */
const CHECK_MS = 10_000;
const LONGEST_PAUSE_MS = 5000;
const RETRY_MS = 1000;

/** A request, subscription or watch that is under way. */
export interface Exchange {
  /** Its request, which is sent on each connection. */
  request(): Message;
  receive(message: Message): void;
  fail(error: TrilaneError): void;
}

export class Link {
  state: State = "connecting";
  identity: Identity | undefined;
  /** The server's clock less ours. */
  skew = 0;
  /** By stream, who gets the messages that have no id. */
  readonly subscribers = new Map<string, Exchange>();
  #exchanges = new Map<number, Exchange>();
  #ids = new Map<Exchange, number>();
  #lastId = 0;
  #socket: WebSocket | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #failures = 0;
  #refused = false;
  #silence = 0;
  #error: TrilaneError | undefined;

  #url: URL;

  constructor(readonly options: Options) {
    const given = options.url ?? new URL(".", import.meta.url);
    const url = URL.canParse(given, import.meta.url) && new URL(given, globalThis.location?.href);
    if (!url || !/^(http|ws)s?:$/.test(url.protocol)) {
      throw new TrilaneError("invalid", "the relay's address must begin with http or https");
    }
    this.#url = new URL(`${url.pathname.replace(/\/$/, "")}/agentic`, url);
    this.#url.protocol = url.protocol.replace("http", "ws");
    void this.#connect();
  }

  /** Send its request under a new id, so that no reply to an earlier one reaches it. */
  begin(exchange: Exchange): void {
    if (this.#error) {
      exchange.fail(this.#error);
      return;
    }
    this.end(exchange);
    const id = ++this.#lastId;
    this.#exchanges.set(id, exchange);
    this.#ids.set(exchange, id);
    if (this.state === "connected") this.send({ ...exchange.request(), id });
  }

  /** Returns the id that it had. */
  end(exchange: Exchange): number | undefined {
    const id = this.#ids.get(exchange);
    this.#ids.delete(exchange);
    this.#exchanges.delete(id ?? 0);
    return id;
  }

  /** It is dropped while there is no connection. */
  send(message: Message): void {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(encode(message));
  }

  close(error: TrilaneError): void {
    if (this.#error) return;
    this.#error = error;
    this.#hangUp();
    for (const exchange of [...this.#exchanges.values()]) exchange.fail(error);
    this.#become("closed");
  }

  #become(state: State): void {
    if (state === this.state) return;
    this.state = state;
    this.options.onState?.(state, this.#error);
  }

  async #connect(): Promise<void> {
    const url = new URL(this.#url);
    let { token } = this.options;
    try {
      const late = new Promise<never>((_, reject) => {
        this.#timer = setTimeout(reject, 3 * CHECK_MS, new Error("it took too long"));
      });
      if (typeof token === "function") token = await Promise.race([token(), late]);
      clearTimeout(this.#timer);
    } catch (error) {
      console.warn("trilane: could not get a token", error);
      return this.#lost();
    }
    if (this.#error) return;
    if (token) url.searchParams.set("token", token);
    try {
      this.#socket = new WebSocket(url, "trilane.v1");
    } catch {
      // The browser's own message would repeat the token.
      return this.close(new TrilaneError("invalid", `this page may not connect to ${url.host}`));
    }
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onopen = () => this.send({ op: "whoami" });
    this.#socket.onmessage = (event) => this.#receive(decode(event.data));
    this.#socket.onclose = (event) => this.#closed(event);
    this.#silence = 0;
    this.#timer = setInterval(() => this.#check(), CHECK_MS);
  }

  #check(): void {
    if (++this.#silence > 2) this.#lost();
    else this.send({ op: "ping" });
  }

  #closed({ code, reason }: CloseEvent): void {
    const renewable = typeof this.options.token === "function" && !this.#refused;
    if (code === REFUSED && !renewable) {
      this.close(new TrilaneError("unauthorized", reason));
      return;
    }
    this.#refused = code === REFUSED && this.state !== "connected";
    this.#lost();
  }

  #hangUp(): void {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = undefined;
  }

  #lost(): void {
    if (this.#error) return;
    this.#hangUp();
    const pause = Math.min(200 * 2 ** this.#failures++, LONGEST_PAUSE_MS);
    this.#timer = setTimeout(() => this.#connect(), (pause * (1 + Math.random())) / 2);
    if (this.state === "connected") this.#become("reconnecting");
  }

  #receive(message: Message): void {
    this.#silence = 0;
    const exchange = this.#exchanges.get(message.id);
    if (message.op === "identity" && message.id === undefined) this.#greeted(message as Identity);
    else if (message.id === undefined) this.subscribers.get(message.stream)?.receive(message);
    else if (message.op !== "error") exchange?.receive(message);
    else if (message.retry ?? message.code === "unavailable") {
      setTimeout(() => {
        if (exchange && this.#exchanges.has(message.id)) this.begin(exchange);
      }, RETRY_MS);
    } else exchange?.fail(new TrilaneError(message.code, message.message, message));
  }

  #greeted(identity: Identity): void {
    // What makes input safe to send again belongs to the subject.
    if (identity.subject !== (this.identity ?? identity).subject) {
      this.close(new TrilaneError("unauthorized", "the new token is for another subject"));
      return;
    }
    this.identity = identity;
    this.skew = identity.now - Date.now();
    this.#failures = 0;
    this.#refused = false;
    for (const [id, exchange] of this.#exchanges) this.send({ ...exchange.request(), id });
    this.#become("connected");
  }
}
