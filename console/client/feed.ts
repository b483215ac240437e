// What has come for a `for await` loop that has yet to take it.
import type { TrilaneError } from "./errors";
import type { Feed } from "./trilane";

export abstract class Queue<T> implements Feed<T> {
  protected waiting: T[] = [];
  #closed = false;
  #error: TrilaneError | undefined;
  #wake = () => {};

  /** The loop has dealt with this, and has come back. */
  protected abstract taken(item: T): void;
  protected abstract leave(): void;

  protected put(item: T): void {
    this.waiting.push(item);
    this.#wake();
  }

  /** What has come already is still given. */
  fail(error?: TrilaneError): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#error = error?.code === "closed" ? undefined : error;
    this.leave();
    this.#wake();
  }

  close(): void {
    this.fail();
    this.waiting = [];
    this.#error = undefined;
  }

  async *[Symbol.asyncIterator](): AsyncIterator<T> {
    try {
      while (this.waiting.length || !this.#closed) {
        const item = this.waiting.shift();
        if (item === undefined) {
          await new Promise<void>((resolve) => {
            this.#wake = resolve;
          });
        } else {
          yield item;
          if (!this.#closed) this.taken(item);
        }
      }
      if (this.#error) throw this.#error;
    } finally {
      this.close();
    }
  }
}
