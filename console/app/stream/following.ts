// Fills a pane from a subscription, as fast as it renders and no faster.
import type { Feed, Relay, StreamEvent } from "../../client/trilane";
import { nextFrame } from "../hooks";
import type { Pane } from "./pane";

/** Where in a stream to look. With no offset it is the head, and what follows that. */
export interface Place {
  offset?: number;
  /** Whether it is what comes before the offset that is wanted. */
  backwards?: boolean;
  highlight?: boolean;
}

export interface Listener {
  /** The pane has what was asked for. */
  settled(): void;
  resumed(offset: number): void;
  /** Before each write. */
  writing(texts: string[]): void;
  changed(): void;
}

const BUSY_MS = 20;
/** Of what follows an offset that was asked for. */
const MOST_BEYOND = 256 << 10;

export class Following {
  settled = false;
  /** Whether the pane is full, and takes no more while somebody reads it. */
  held = false;
  #feed: Feed<StreamEvent>;
  /** The lines up to the offset that was asked for, and the characters after it. */
  #context = 0;
  #beyond = 0;
  #stopped = false;
  #release = () => {};
  #rested = performance.now();

  constructor(
    relay: Relay,
    readonly pane: Pane,
    readonly place: Place,
    /** As it was when the pane's start was chosen. A flood may have moved it far since. */
    readonly head: number,
    readonly listener: Listener,
  ) {
    const { stream, epoch } = pane.info;
    this.#feed = relay.subscribe(stream, { from: pane.start, epoch, follow: true });
  }

  stop(): void {
    this.#stopped = true;
    this.#feed.close();
    this.#release();
  }

  /** One that began at the head goes on when its reader is back at the bottom. */
  scrolled(): void {
    if (this.place.offset === undefined && this.pane.screen.isAtBottom()) this.#release();
  }

  async run(): Promise<void> {
    const { pane, listener } = this;
    for await (const event of this.#feed) {
      // Another history gets another pane.
      if (event.type === "gap" && event.replaced) return;
      if (event.type === "chunks") await this.#write(event.texts);
      else if (event.type !== "subscribed") await pane.mark(event);
      else if (event.resumed) listener.resumed(event.offset);
      else pane.incarnation = event.incarnation;
      if (pane.end >= this.head) this.#settle();
      listener.changed();
      // Credit follows the paint. While the tab is hidden there is neither.
      if (this.settled) await this.#rest();
    }
  }

  async #rest(): Promise<void> {
    await nextFrame();
    this.#rested = performance.now();
  }

  async #write(texts: string[]): Promise<void> {
    const { pane, place } = this;
    const wanted = place.offset === undefined ? 0 : place.offset + (place.backwards ? 0 : 1);
    for (let done = 0; done < texts.length && !this.#stopped; ) {
      const follow = this.settled ? pane.screen.isAtBottom() : place.offset === undefined;
      const lacking = Math.max(wanted - pane.end, 0);
      if (!follow && !lacking && this.#isFull(texts[done] ?? "")) {
        await this.#hold();
        continue;
      }
      const rest = texts.slice(done, lacking ? done + lacking : undefined);
      this.listener.writing(rest);
      if (this.#stopped) return;
      const count = await pane.write(rest, follow);
      if (!this.settled && !follow && !lacking) this.#beyond += rest.slice(0, count).join().length;
      if (lacking && !place.backwards) this.#context = pane.screen.lines();
      done += count;
      if (performance.now() - this.#rested > BUSY_MS) await this.#rest();
    }
  }

  #isFull(next: string): boolean {
    const { screen } = this.pane;
    // Output that only redraws never fills the pane, so size counts too.
    const redrawn = screen.overwrites() || this.#beyond > MOST_BEYOND;
    return screen.isFull(this.#context, next) || (!this.settled && redrawn);
  }

  async #hold(): Promise<void> {
    const released = new Promise<void>((resolve) => {
      this.#release = resolve;
    });
    this.held = true;
    this.#settle();
    this.listener.changed();
    await released;
    this.held = false;
  }

  #settle(): void {
    if (this.settled || this.#stopped) return;
    this.settled = true;
    this.pane.screen.reveal(this.place.offset, this.place.highlight);
    this.listener.settled();
  }
}
