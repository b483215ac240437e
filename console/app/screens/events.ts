// JSON messages, a line each, which open. They are never parsed, so no number loses a digit.
import { visible } from "../format";
import { Rows } from "./rows";
import { element } from "./screen";

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"?|[{}[\],:]|[^\s"{}[\],:]+/g;
const SUMMARY_SIZE = 400;
/** Beyond this an open message has no colours, and is indented no further. */
const MOST_COLOURED = 5000;
const DEEPEST = 40;
const LONGEST_LINE = 1 << 20;

function coloured(json: string, indent: boolean): DocumentFragment {
  const tokens = json.match(TOKENS) ?? [];
  const result = new DocumentFragment();
  let plain = "";
  let depth = 0;
  const gap = (other: string) => (indent ? `\n${"  ".repeat(Math.min(depth, DEEPEST))}` : other);
  for (const [index, token] of tokens.entries()) {
    const next = tokens[index + 1] ?? "";
    if ("{[".includes(token)) {
      depth++;
      plain += token + ("}]".includes(next) ? "" : gap(""));
    } else if ("}]".includes(token)) {
      depth = Math.max(depth - 1, 0);
      plain += ("{[".includes(tokens[index - 1] ?? "") ? "" : gap("")) + token;
    } else if (",:".includes(token)) plain += token + (token === "," ? gap(" ") : " ");
    else if (index > MOST_COLOURED) plain += visible(token);
    else {
      const kind = next === ":" ? "key" : token[0] === '"' ? "string" : "literal";
      result.append(plain, element("span", kind, visible(token)));
      plain = "";
    }
  }
  result.append(plain);
  return result;
}

export class EventsScreen extends Rows {
  readonly stepBytes = 16 << 10;
  protected readonly capacity = 1500;
  /** Of JSON Lines: the line that has begun, and where. */
  #line = "";
  #lineOffset = 0;

  constructor(
    host: HTMLElement,
    onScroll: () => void,
    readonly link: (offset: number) => string,
    /** Whether a message is a line, and not a chunk. */
    readonly lines: boolean,
  ) {
    super(host, onScroll);
  }

  protected take(offset: number, texts: string[]): void {
    for (const [index, text] of texts.entries()) {
      if (!this.lines) {
        this.#add(offset + index, text);
        continue;
      }
      for (const [number, part] of text.split("\n").entries()) {
        if (number || this.#line.length > LONGEST_LINE) this.interrupt();
        if (!this.#line) this.#lineOffset = offset + index;
        this.#line += part;
      }
    }
  }

  protected interrupt(): void {
    if (this.#line.trim()) this.#add(this.#lineOffset, this.#line);
    this.#line = "";
  }

  #add(offset: number, json: string): void {
    const structured = !this.lines || /^\s*[{[]/.test(json);
    const render = (text: string, indent: boolean) =>
      structured ? coloured(text, indent) : visible(text);
    const details = element(
      "details",
      "",
      element("summary", "", render(json.slice(0, SUMMARY_SIZE), false)),
    );
    const open = () => details.append(element("pre", "", render(json, true)));
    details.addEventListener("toggle", open, { once: true });
    const link = element("a", "offset", String(offset));
    link.href = this.link(offset);
    link.tabIndex = -1;
    this.add(offset, element("div", "event", link, details), 1 + (json.length >> 13));
  }
}
