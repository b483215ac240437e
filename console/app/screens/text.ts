// Text that wraps, without escape sequences. A line that was overwritten shows its last state.
// biome-ignore-all lint/suspicious/noControlCharactersInRegex: they are what is looked for
import { type Row, Rows } from "./rows";
import { element } from "./screen";

const ESCAPES =
  /\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])|[\0-\b\v\f\x0e-\x1f\x7f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b]*\x1b?|[ -/]*)$/;
const LONGEST_ESCAPE = 4096;
/** A row ends at the first line break past this size, which bounds the cost of adding a token. */
const ROW_SIZE = 200;
/** Or else here. */
const LARGEST_ROW = 16_000;
/** Of a large chunk. Most of a flood's can then be dropped without ever being laid out. */
const PIECES = /.{1,1000}/gsu;

const overwritten = (line: string) => line.split("\r").findLast(Boolean) ?? "";
const RETURN_WITHIN_LINE = /\r[^\n]/;

export class TextScreen extends Rows {
  readonly stepBytes = 128 << 10;
  protected readonly capacity = 6000;
  #row: Row | undefined;
  #text = "";
  #unfinished = "";

  protected take(offset: number, texts: string[]): void {
    for (const [index, chunk] of texts.entries()) {
      for (const text of this.#plain(chunk).match(PIECES) ?? []) {
        const size = this.#text.length + text.length;
        const end = text.lastIndexOf("\n") + 1 || (size > LARGEST_ROW ? text.length : 0);
        const cut = size > ROW_SIZE ? end : 0;
        this.#append(offset + index, text.slice(0, cut));
        if (cut) this.#endRow();
        this.#append(offset + index, text.slice(cut));
      }
    }
    this.#show();
  }

  protected interrupt(): void {
    this.#endRow();
    this.#unfinished = "";
  }

  #plain(chunk: string): string {
    const text = this.#unfinished + chunk;
    this.#unfinished = UNFINISHED.exec(text.slice(-LONGEST_ESCAPE))?.[0] ?? "";
    return text.slice(0, text.length - this.#unfinished.length).replace(ESCAPES, "");
  }

  #append(offset: number, text: string): void {
    if (!text) return;
    this.#row ??= this.add(offset, element("div", "text", ""));
    this.#text += text;
    // A progress bar must not count towards the row's size.
    if (text.includes("\r") && RETURN_WITHIN_LINE.test(this.#text)) {
      this.#text =
        this.#text.split("\n").map(overwritten).join("\n") + (text.endsWith("\r") ? "\r" : "");
    }
  }

  #endRow(): void {
    this.#show();
    this.#row = undefined;
    this.#text = "";
  }

  #show(): void {
    if (!this.#row) return;
    const lines = this.#text.split("\n");
    const text = this.#text.includes("\r") ? lines.map(overwritten).join("\n") : this.#text;
    const shown = this.#row.node.firstChild as Text;
    // Adding to it keeps what is selected.
    if (text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
    else shown.data = text;
    this.weigh(this.#row, lines.length + (text.length >> 7));
  }
}
