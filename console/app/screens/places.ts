// Which line of a terminal each offset begins on, while old lines fall off its top.
import type { IMarker, Terminal } from "@xterm/xterm";

export class Places {
  /** Lines count from the first that the terminal ever had. Both fields rise. */
  #entries: { offset: number; line: number }[] = [];
  #dropped = 0;
  /** In the scrollback, where only dropping moves it. One for each chunk would slow scrolling. */
  #marker: IMarker | undefined;
  #markerLine = 0;

  constructor(readonly terminal: Terminal) {}

  /** The chunk at this offset is about to be written. */
  note(offset: number): void {
    const { normal, active } = this.terminal.buffer;
    const marker = this.#marker;
    const overflowed = normal.baseY >= (this.terminal.options.scrollback ?? 0);
    if (marker ? marker.isDisposed : overflowed) {
      // One chunk has pushed out all that was there.
      this.#dropped += this.#markerLine + normal.length;
      this.#entries = [{ offset: offset - 1, line: this.#dropped }];
    } else if (marker) this.#dropped = this.#markerLine - marker.line;
    if (active === normal && (marker?.line ?? -1) < normal.baseY - 100) this.#moveMarker();
    const line = this.#dropped + normal.baseY + normal.cursorY;
    if (line > (this.#entries.at(-1)?.line ?? -1)) this.#entries.push({ offset, line });
    if (this.#entries.length > 2 * normal.length) this.#entries = this.#kept();
  }

  #moveMarker(): void {
    this.#marker?.dispose();
    this.#marker = this.terminal.registerMarker(-this.terminal.buffer.normal.cursorY - 1);
    this.#markerLine = this.#dropped + this.#marker.line;
  }

  #kept() {
    return this.#entries.filter(({ line }) => line >= this.#dropped);
  }

  /** Lines have been wrapped anew, which makes this an estimate for those that are there. */
  rewrapped(lengthBefore: number): void {
    const ratio = this.terminal.buffer.normal.length / lengthBefore;
    for (const entry of this.#entries) {
      entry.line = this.#dropped + Math.floor((entry.line - this.#dropped) * ratio);
    }
    if (this.#marker) this.#markerLine = this.#dropped + this.#marker.line;
  }

  lines(): number {
    return this.#dropped + this.terminal.buffer.normal.length;
  }

  first(): number | undefined {
    if (this.#dropped) return this.#entries.find(({ line }) => line >= this.#dropped)?.offset;
  }

  offsetAt(line: number): number | undefined {
    return this.#entries.findLast((entry) => entry.line - this.#dropped <= line)?.offset;
  }

  lineOf(offset: number): number {
    const entry = this.#entries.findLast((one) => one.offset <= offset);
    return Math.max((entry?.line ?? 0) - this.#dropped, 0);
  }
}
