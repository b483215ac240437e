// JSON messages, a line each, which open. They are never parsed, so no number loses a digit.
import { visible } from "../format";
import { type Row, Rows } from "./rows";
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
  /** Of JSON Lines: the line that has begun, which is shown as it grows. */
  #line = "";
  #row: Row | undefined;

  constructor(
    host: HTMLElement,
    onScroll: () => void,
    readonly link: (offset: number) => string,
    /** Whether a message is a line, and not a chunk. */
    readonly byLines: boolean,
  ) {
    super(host, onScroll);
  }

  protected take(offset: number, texts: string[]): void {
    for (const [index, text] of texts.entries()) {
      for (const [number, part] of (this.byLines ? text.split("\n") : [text]).entries()) {
        if (number || this.#line.length > LONGEST_LINE) this.interrupt();
        this.#line += part;
        if (part.trim()) this.#row ??= this.add(offset + index, element("div", "event"));
      }
      if (!this.byLines) this.interrupt();
    }
    this.#show();
  }

  protected interrupt(): void {
    this.#show();
    this.#line = "";
    this.#row = undefined;
  }

  #show(): void {
    const [row, json] = [this.#row, this.#line];
    if (!row) return;
    const structured = !this.byLines || /^\s*[{[]/.test(json);
    const render = (text: string, indent: boolean) =>
      structured ? coloured(text, indent) : visible(text);
    const summary = element("summary", "", render(json.slice(0, SUMMARY_SIZE), false));
    const details = element("details", "", summary);
    details.ontoggle = () => {
      if (details.children.length === 1) details.append(element("pre", "", render(json, true)));
      if (details.open) details.scrollIntoView({ block: "nearest" });
    };
    const link = element("a", "offset", String(row.offset));
    link.href = this.link(row.offset);
    link.tabIndex = -1;
    row.node.replaceChildren(link, details);
    this.weigh(row, 1 + (json.length >> 13));
  }
}
