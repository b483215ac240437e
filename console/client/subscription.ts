// A position in a stream, and the credit that keeps what waits for rendering small.
import { TrilaneError } from "./errors";
import { Queue } from "./feed";
import type { Message } from "./frames";
import type { Exchange, Link } from "./link";
import { textDecoder } from "./text";
import type { StreamEvent, SubscribeOptions } from "./trilane";

/** Credit counts chunks, so the window follows their size to stay near this many characters. */
const WINDOW_SIZE = 256 << 10;
const FIRST_WINDOW = 8;
const LARGEST_WINDOW = 4096;
/** If chunks grow suddenly and this much waits, the credit that is left is taken back. */
const MOST_WAITING = 2 << 20;
/** Chunks that wait together make one event, up to this size. */
const EVENT_SIZE = 64 << 10;

const sizeOf = (chunks: string[]) => chunks.reduce((size, chunk) => size + chunk.length + 1, 0);

export class Subscription extends Queue<StreamEvent> implements Exchange {
  /** The next to come. */
  #offset: number | undefined;
  #epoch: number | null | undefined;
  #decode = textDecoder();
  /** Whether the latest request was answered. What comes before that is an earlier one's. */
  #current = false;
  #subscribed = false;
  #braking = false;
  /** Attempts that began at `#offset`: how many were given, and how many of those will recur. */
  #started = 0;
  #repeats = 0;
  #ending = "";
  #window = FIRST_WINDOW;
  #credit = 0;
  #waitingChunks = 0;
  #waitingSize = 0;
  /** Kept apart from the events, which the loop may change. */
  #weights = new Map<StreamEvent, { count: number; size: number }>();
  #contentType: string | undefined;

  constructor(
    readonly link: Link,
    readonly stream: string,
    readonly options: SubscribeOptions,
  ) {
    super();
    if (link.subscribers.has(stream)) {
      throw new TrilaneError("conflict", "a connection has one subscription to a stream");
    }
    this.#offset = options.from;
    this.#epoch = options.epoch;
    link.subscribers.set(stream, this);
    link.begin(this);
  }

  request(): Message {
    this.#current = false;
    this.#repeats = this.#started;
    this.#credit = this.#waitingChunks ? 0 : this.#window;
    return {
      op: "subscribe",
      stream: this.stream,
      from: this.#offset,
      last: this.options.last,
      epoch: this.#epoch ?? undefined,
      lane: this.options.lane,
      credit: this.#credit,
    };
  }

  receive(message: Message): void {
    this.#current ||= message.id !== undefined;
    if (!this.#current) return;
    const { op, offset, count, incarnation, nextOffset, status, exitCode } = message;
    if (op === undefined) this.#chunks(offset, message.chunks);
    else if (op === "subscribed") this.#placed(message);
    else if (op === "erased") {
      this.#moveTo(offset + count);
      this.#decode = textDecoder(this.#contentType); // What was cut does not go on after this.
      this.put({ type: op, offset, count });
    } else if (op === "started" && this.#repeats-- <= 0) {
      this.#started++;
      this.#ending = "";
      this.put({ type: op, offset, incarnation });
    } else if (op === "ended" && this.#ending !== status) {
      this.#ending = status;
      this.put({ type: op, nextOffset, status, exitCode });
      if (!this.options.follow) this.fail();
    }
  }

  #moveTo(offset: number): void {
    this.#offset = offset;
    this.#started = this.#repeats = 0;
    this.#ending = "";
  }

  #placed({ id, gap, offset, nextOffset, epoch, incarnation, contentType }: Message): void {
    const replaced = epoch !== (this.#epoch ?? epoch);
    const moved = gap || !this.#subscribed || epoch !== this.#epoch;
    const resumed = this.#subscribed && id !== undefined && !this.#braking;
    if (gap) this.put({ type: "gap", wanted: this.#offset ?? 0, offset, replaced });
    if (moved) {
      this.#moveTo(offset);
      this.#epoch = epoch;
      this.#contentType = contentType ?? undefined;
      this.#decode = textDecoder(this.#contentType);
    }
    if (moved || resumed) {
      this.put({ type: "subscribed", offset, nextOffset, epoch, incarnation, resumed });
    }
    this.#subscribed = true;
    this.#braking = false;
    this.#grant();
  }

  #chunks(offset: number, chunks: string[]): void {
    const size = sizeOf(chunks);
    const texts = chunks.map((chunk) => this.#decode(chunk));
    const last = this.waiting.at(-1);
    this.#moveTo(offset + chunks.length);
    const weight = last && this.#weights.get(last);
    if (last?.type === "chunks" && weight && weight.size + size <= EVENT_SIZE) {
      last.chunks.push(...chunks);
      last.texts.push(...texts);
      weight.count += chunks.length;
      weight.size += size;
    } else {
      const event = { type: "chunks" as const, offset, chunks, texts };
      this.#weights.set(event, { count: chunks.length, size });
      this.put(event);
    }
    this.#credit -= chunks.length;
    this.#waitingChunks += chunks.length;
    this.#waitingSize += size;
    if (this.#waitingSize > MOST_WAITING && this.#credit) {
      this.#braking = true;
      this.link.begin(this);
    }
  }

  protected taken(event: StreamEvent): void {
    const weight = this.#weights.get(event);
    if (!weight) return;
    this.#weights.delete(event);
    this.#waitingChunks -= weight.count;
    this.#waitingSize -= weight.size;
    const fitting = Math.ceil((WINDOW_SIZE * weight.count) / weight.size);
    this.#window = Math.min(fitting, 4 * this.#window, LARGEST_WINDOW);
    this.#grant();
  }

  #grant(): void {
    const credit = this.#window - this.#credit - this.#waitingChunks;
    if (!this.#current || 2 * credit < this.#window || this.#waitingSize > WINDOW_SIZE) return;
    this.#credit += credit;
    this.link.send({ op: "credit", stream: this.stream, credit });
  }

  protected leave(): void {
    this.link.end(this);
    this.link.subscribers.delete(this.stream);
    this.link.send({ op: "unsubscribe", stream: this.stream });
  }
}
