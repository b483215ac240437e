// Fills a pane at the pace at which the chunks were stored.
import { textDecoder } from "../../client";
import type { ChunksRead, Relay } from "../../client/trilane";
import { nextFrame } from "../hooks";
import type { Pane } from "./pane";

/** A silence is cut to this, and so is a wait for the tab to be seen again. */
const LONGEST_WAIT_MS = 2000;

export class Playback {
  speed = 1;
  paused = false;
  finished = false;
  /** When what is being shown was stored. */
  time: number | undefined;
  #stopped = false;
  #frame = performance.now();
  #decode: (chunk: string) => string;

  constructor(
    readonly relay: Relay,
    readonly pane: Pane,
    /** What comes before this is shown at once. */
    readonly from: number,
    readonly changed: () => void,
  ) {
    this.#decode = textDecoder(pane.info.contentType);
  }

  stop(): void {
    this.#stopped = true;
  }

  async run(): Promise<void> {
    const { stream, epoch, nextOffset } = this.pane.info;
    while (this.pane.end < nextOffset && !this.#stopped) {
      const offset = this.pane.end;
      await this.#play(await this.relay.request("read-chunks", { stream, epoch, offset }));
    }
    this.finished = true;
    this.changed();
  }

  async #play({ offset, chunks = [], erased = 0, times, attempts }: ChunksRead): Promise<void> {
    const { pane } = this;
    const texts = chunks.map((chunk) => this.#decode(chunk));
    const end = offset + texts.length + erased;
    let stamp = 0;
    while (pane.end < end && !this.#stopped) {
      while ((times[stamp + 1]?.[0] ?? end) <= pane.end) stamp++;
      if (pane.end >= this.from) await this.#until(times[stamp]?.[1] ?? 0);
      while (!this.#stopped && (attempts[0]?.[0] ?? end) <= pane.end) {
        const [, incarnation = 0] = attempts.shift() ?? [];
        await pane.mark({ type: "started", offset: pane.end, incarnation });
      }
      if (this.#stopped) return;
      if (erased) this.#decode = textDecoder(pane.info.contentType);
      if (erased) return pane.mark({ type: "erased", offset, count: erased });
      const time = this.time;
      const later = time === undefined ? this.from : times.find(([, at]) => at > time)?.[0];
      const due = Math.min(Math.max(later ?? end, pane.end + 1), attempts[0]?.[0] ?? end);
      await pane.write(texts.slice(pane.end - offset, due - offset), pane.screen.isAtBottom());
    }
  }

  async #until(stored: number): Promise<void> {
    if (this.time === undefined) this.#frame = performance.now();
    this.time = Math.max(this.time ?? stored, stored - LONGEST_WAIT_MS);
    do {
      this.changed();
      await nextFrame();
      const passed = Math.min(performance.now() - this.#frame, LONGEST_WAIT_MS);
      this.#frame = performance.now();
      if (!this.paused) this.time += passed * this.speed;
    } while ((this.paused || this.time < stored) && !this.#stopped);
  }
}
