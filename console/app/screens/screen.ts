export type MarkKind = "attempt" | "note" | "gap" | "erased";

/** Shows consecutive chunks. It holds a bounded amount, and drops the oldest beyond that. */
export interface Screen {
  /** How much earlier output one step back loads. */
  readonly stepBytes: number;
  /** With `follow`, it stays at the bottom. */
  write(offset: number, texts: string[], follow: boolean): Promise<void>;
  /** A line of ours, which no content can imitate. */
  mark(offset: number, kind: MarkKind, text: string): Promise<void>;
  /** The earliest offset that it has whole, if it has dropped any. */
  first(): number | undefined;
  /** The offset at the top of the view. */
  top(): number | undefined;
  /** About how many lines it has been given. */
  lines(): number;
  /** Whether it has had enough since it had so many, or the next would push out what is read. */
  isFull(since: number, next: string): boolean;
  /** Whether more would be drawn over what is there, as by a full-screen program. */
  overwrites(): boolean;
  isAtBottom(): boolean;
  /** Scroll to an offset, or with none to the bottom. */
  reveal(offset?: number, highlight?: boolean): void;
  focus(): void;
  dispose(): void;
}

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}
