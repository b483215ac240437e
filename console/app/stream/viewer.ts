// Decides which part of a stream is on the screen, and replaces the pane to show another.
import { TrilaneError } from "../../client";
import type { Relay, StreamInfo } from "../../client/trilane";
import { count, messageOf } from "../format";
import { suitedView, type View } from "../screens/choose";
import { type Keyboard, TerminalScreen } from "../screens/terminal";
import { Following, type Place } from "./following";
import { Pane } from "./pane";
import { Playback } from "./playback";

/** Followed output that is this far behind is passed over. */
const MOST_BEHIND_MS = 1500;
/** A pane that is slow to fill is shown meanwhile. */
const UNVEIL_MS = 400;
/** Of what comes before a place from which somebody reads on. */
const CONTEXT_BYTES = 8 << 10;

export class Viewer {
  /** The one that is seen. */
  pane: Pane | undefined;
  following: Following | undefined;
  playback: Playback | undefined;
  notice: { text: string } | undefined;
  problem: string | undefined;
  #newest: Pane | undefined;
  #chosen: View | undefined;
  #hasEscapes = false;
  #keyboard: Keyboard | undefined;
  #heads: { at: number; offset: number }[] = [];
  #frame = 0;

  constructor(
    readonly relay: Relay,
    readonly host: HTMLElement,
    public info: StreamInfo,
    chosen: View | undefined,
    readonly onChange: () => void,
  ) {
    this.#chosen = chosen;
  }

  get view(): View {
    return this.#chosen ?? (this.#hasEscapes ? "terminal" : suitedView(this.info));
  }

  /** Whether what is written next will be seen. */
  get isLive(): boolean {
    return !!this.following && !this.following.held && !!this.pane?.screen.isAtBottom();
  }

  get first(): number {
    return this.pane?.screen.first() ?? this.pane?.start ?? 0;
  }

  /** Of what is being looked at. */
  get offset(): number {
    const { pane, playback, info } = this;
    return Math.max((playback && pane ? pane.end - 1 : pane?.screen.top()) ?? 0, info.firstOffset);
  }

  get keyboard(): Keyboard | undefined {
    return this.#keyboard;
  }

  /** A terminal gets it once it has caught up, or it would answer queries of long ago. */
  set keyboard(keyboard: Keyboard | undefined) {
    this.#keyboard = keyboard;
    const screen = this.#newest?.screen;
    if (screen instanceof TerminalScreen && this.following?.settled) screen.type(keyboard);
    this.#changed();
  }

  choose(view: View | undefined): void {
    if (view === this.#chosen) return;
    this.#chosen = view;
    this.keyboard = undefined;
    this.#redraw();
  }

  #redraw(): void {
    if (this.playback) void this.play(this.pane?.end, this.playback.paused);
    else void this.show(this.isLive ? {} : { offset: this.offset });
  }

  tell(text: string): void {
    this.notice = { text };
    this.#changed();
  }

  /** With each reading of the stream's state. */
  update(info: StreamInfo): void {
    const erased = info.erasures !== this.info.erasures;
    this.info = info;
    if (erased) this.#redraw();
    const at = performance.now();
    const old = this.#heads.findLast((head) => at - head.at > MOST_BEHIND_MS);
    this.#heads = [...this.#heads.slice(-9), { at, offset: info.nextOffset }];
    const following = this.pane === this.#newest && this.following?.settled && this.isLive;
    if (old && following && (this.pane?.end ?? 0) < old.offset) {
      this.tell("Output came faster than it can be shown, so the view has jumped to the latest.");
      void this.show({});
    }
  }

  toLatest(): void {
    const reachable = this.following && !this.following.held && !this.problem;
    if (reachable) this.pane?.screen.reveal();
    else void this.show({});
  }

  earlier(): void {
    const { offset = Infinity, backwards } = this.following?.place ?? {};
    // It moves even if one chunk is more than the screen holds.
    const stuck = backwards && this.following?.held;
    void this.show({
      offset: Math.min(this.first, stuck ? offset - 1 : Infinity),
      backwards: true,
    });
  }

  later(): void {
    void this.show({ offset: this.pane?.end });
  }

  show(place: Place): Promise<void> {
    return this.#replace(place, (pane, head) => {
      this.following = new Following(this.relay, pane, place, head, {
        settled: () => {
          this.#unveil(pane);
          this.#heads = [];
          this.keyboard = this.#keyboard;
        },
        resumed: (offset) => {
          this.#heads = [];
          this.tell(`Reconnected, and resumed at offset ${count(offset)}.`);
        },
        writing: (texts) => {
          // A producer need not say that it writes for a terminal.
          if (this.#chosen || pane.view !== "text" || !texts.some((t) => t.includes("\x1b[")))
            return;
          this.#hasEscapes = true;
          void this.show(place);
        },
        changed: () => this.#changed(),
      });
      return this.following.run();
    });
  }

  play(from = this.info.firstOffset, paused = false): Promise<void> {
    const speed = this.playback?.speed ?? 1;
    this.keyboard = undefined;
    return this.#replace({ offset: from, backwards: true }, (pane) => {
      const playback = new Playback(this.relay, pane, from, () => {
        if (pane.end >= from) this.#unveil(pane);
        this.#changed();
      });
      this.playback = Object.assign(playback, { speed, paused });
      return playback.run();
    });
  }

  async #startFor(pane: Pane, { offset: before, backwards }: Place) {
    const bytes = before === undefined || backwards ? pane.screen.stepBytes : CONTEXT_BYTES;
    while (true) {
      try {
        return await this.relay.request("find-offset", { stream: this.info.stream, bytes, before });
      } catch (error) {
        const away = error instanceof TrilaneError && error.code === "unreachable";
        if (!away || pane !== this.#newest) throw error;
      }
    }
  }

  async #replace(place: Place, fill: (pane: Pane, head: number) => Promise<void>): Promise<void> {
    this.#stop();
    const pane = new Pane(this.host, this.view, this.info, () => this.#changed());
    this.#newest = pane;
    try {
      const { offset, nextOffset } = await this.#startFor(pane, place);
      if (pane === this.#newest) await pane.begin(offset);
      if (pane !== this.#newest) return;
      setTimeout(() => this.#unveil(pane), UNVEIL_MS);
      this.following = this.problem = undefined;
      const filling = fill(pane, nextOffset);
      if (this.following) this.playback = undefined;
      await filling;
    } catch (error) {
      if (pane === this.#newest) this.problem = messageOf(error);
      this.#changed();
    }
  }

  #unveil(pane: Pane): void {
    if (pane !== this.#newest || pane === this.pane) return;
    const { activeElement } = document;
    const focused = this.host.contains(activeElement) || activeElement?.matches("main, body");
    this.pane?.dispose();
    this.pane = pane;
    pane.unveil();
    if (focused) pane.screen.focus();
    this.#changed();
  }

  #stop(): void {
    this.following?.stop();
    this.playback?.stop();
    if (this.#newest !== this.pane) this.#newest?.dispose();
    this.#newest = undefined;
  }

  /** At most once a frame, since a terminal tells of every line that scrolls. */
  #changed(): void {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.following?.scrolled();
      this.onChange();
    });
  }

  dispose(): void {
    this.#stop();
    this.pane?.dispose();
    cancelAnimationFrame(this.#frame);
    this.#frame = -1;
  }
}
