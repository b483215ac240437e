// What the screens that are made of plain elements share.
import { element, type MarkKind, type Screen } from "./screen";

export interface Row {
  offset: number;
  /** About how many lines it takes. */
  weight: number;
  node: HTMLElement;
}

export abstract class Rows implements Screen {
  abstract readonly stepBytes: number;
  protected abstract readonly capacity: number;
  #box = element("div", "rows");
  #rows: Row[] = [];
  #weight = 0;
  #dropped = 0;
  #atBottom = true;
  #resizing = new ResizeObserver(() => this.#atBottom && this.reveal());

  constructor(host: HTMLElement, onScroll: () => void) {
    this.#box.tabIndex = 0;
    this.#box.role = "log";
    this.#box.ariaLabel = "Output";
    this.#box.ariaLive = "off";
    this.#box.onscroll = () => {
      this.#atBottom = this.isAtBottom();
      onScroll();
    };
    host.append(this.#box);
    this.#resizing.observe(this.#box);
  }

  protected abstract take(offset: number, texts: string[]): void;
  /** What comes next does not continue what came before. */
  protected abstract interrupt(): void;

  protected add(offset: number, node: HTMLElement, weight = 1): Row {
    const row = { offset, weight, node };
    this.#rows.push(row);
    this.#weight += weight;
    this.#box.append(node);
    return row;
  }

  protected weigh(row: Row, weight: number): void {
    this.#weight += weight - row.weight;
    row.weight = weight;
  }

  async write(offset: number, texts: string[], follow: boolean): Promise<void> {
    this.take(offset, texts);
    if (follow) this.#follow();
  }

  #follow(): void {
    let count = 0;
    for (const { weight, node } of this.#rows) {
      if (this.#weight - weight < this.capacity) break;
      this.#weight -= weight;
      this.#dropped += weight;
      node.remove();
      count++;
    }
    this.#rows.splice(0, count);
    this.reveal();
  }

  async mark(offset: number, kind: MarkKind, text: string): Promise<void> {
    const follow = this.isAtBottom();
    this.interrupt();
    this.add(offset, element("div", `mark ${kind}`, text));
    if (follow) this.reveal();
  }

  first(): number | undefined {
    return this.#dropped ? (this.#rows[0]?.offset ?? 0) + 1 : undefined;
  }

  top(): number | undefined {
    const top = this.#box.scrollTop;
    return this.#rows.find(({ node }) => node.offsetTop + node.offsetHeight > top)?.offset;
  }

  lines(): number {
    return this.#dropped + this.#weight;
  }

  isFull(since: number): boolean {
    return this.lines() - since >= this.capacity;
  }

  overwrites(): boolean {
    return false;
  }

  focus(): void {
    this.#box.focus();
  }

  isAtBottom(): boolean {
    const { scrollHeight, scrollTop, clientHeight } = this.#box;
    return scrollHeight - scrollTop - clientHeight < 4;
  }

  reveal(offset?: number, highlight = false): void {
    const box = this.#box;
    const row = this.#rows.findLast((one) => offset !== undefined && one.offset <= offset);
    if (highlight) row?.node.classList.add("linked");
    box.scrollTop = row ? row.node.offsetTop - box.clientHeight / 3 : box.scrollHeight;
    this.#atBottom = this.isAtBottom();
  }

  dispose(): void {
    this.#resizing.disconnect();
    this.#box.remove();
  }
}
