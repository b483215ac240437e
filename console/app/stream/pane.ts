// A screen with one unbroken range of a stream on it, and the marks that belong in that range.
import { formOf } from "../../client";
import type { StreamEvent, StreamInfo } from "../../client/trilane";
import { count, plural } from "../format";
import { makeScreen, type View } from "../screens/choose";
import { element, type Screen } from "../screens/screen";
import { TerminalScreen } from "../screens/terminal";

/** The most that is rendered between two looks at the keyboard and the mouse. */
const SLICE_SIZE = 32 << 10;
const SLICE_CHUNKS = 500;

export class Pane {
  readonly screen: Screen;
  /** The range that it has been given. */
  start = 0;
  end = 0;
  /** Of the chunk before `end`. */
  incarnation: number | undefined;
  disposed = false;
  #node = element("div", "pane unseen");
  #messages: boolean;

  constructor(
    host: HTMLElement,
    readonly view: View,
    readonly info: StreamInfo,
    onScroll: () => void,
  ) {
    host.append(this.#node);
    this.screen = makeScreen(view, info, this.#node, onScroll);
    this.#messages = formOf(info.contentType) === "json" && view !== "events";
  }

  async begin(offset: number): Promise<void> {
    this.start = this.end = offset;
    const late = offset > this.info.attemptOffset;
    if (late && this.screen instanceof TerminalScreen) this.screen.assumeModes();
    if (offset && offset === this.info.firstOffset) {
      await this.screen.mark(
        offset,
        "gap",
        `The chunks before ${count(offset)} are no longer kept`,
      );
    }
  }

  /** It is filled out of sight, and then takes the place of the one before. */
  unveil(): void {
    this.#node.classList.remove("unseen");
  }

  /** Write a slice from the front of `texts`, and return how many that took. */
  async write(texts: string[], follow: boolean): Promise<number> {
    let size = 0;
    const slice = texts.slice(0, SLICE_CHUNKS).filter((text, index) => {
      size += text.length;
      return !index || size <= SLICE_SIZE;
    });
    const shown = this.#messages ? slice.map((text) => `${text}\n`) : slice;
    await this.screen.write(this.end, shown, follow);
    this.end += slice.length;
    return slice.length;
  }

  async mark(event: StreamEvent): Promise<void> {
    const { screen, end } = this;
    if (event.type === "started") {
      const again = event.incarnation === this.incarnation;
      const first = end === 0 && this.incarnation === undefined;
      this.incarnation = event.incarnation;
      if (again) await screen.mark(end, "note", "The producer came back");
      else if (!first) await screen.mark(end, "attempt", `Attempt ${event.incarnation}`);
    } else if (event.type === "erased") {
      this.end += event.count;
      await screen.mark(end, "erased", `${plural(event.count, "chunk")} erased from ${count(end)}`);
    } else if (event.type === "gap" && event.offset > end) {
      this.end = event.offset;
      const lost = plural(event.offset - end, "chunk");
      await screen.mark(end, "gap", `Gap: ${lost} from ${count(end)} trimmed away`);
    }
  }

  dispose(): void {
    if (this.disposed) return;
    this.disposed = true;
    this.screen.dispose();
    this.#node.remove();
  }
}
