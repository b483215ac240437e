export type MarkKind = "attempt" | "note" | "gap" | "erased";

/** Shows consecutive chunks. It holds a bounded amount, and drops the oldest beyond that. */
export interface Screen {
  /** How much earlier output one step back loads. */
  readonly stepBytes: number;
  /** With `follow`, it stays at the bottom. */
  write(offset: number, texts: string[], follow: boolean): Promise<void>;
  /** A line of ours, which no content can imitate. */
  mark(offset: number, kind: MarkKind, text: string): Promise<void>;
  /** The earliest offset that it has, if it has dropped any. */
  first(): number | undefined;
  /** The offset at the top of the view. */
  top(): number | undefined;
  /** Whether more might push out what somebody is reading. */
  isFull(): boolean;
  isAtBottom(): boolean;
  /** Scroll to an offset, or with none to the bottom. */
  reveal(offset?: number, highlight?: boolean): void;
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
