const TEXT_TYPES =
  /^(text\/.+|.+\+(json|xml|yaml)|application\/(x-)?(ndjson|jsonl|jsonlines|json-seq|xml|yaml|toml|javascript|asciicast|www-form-urlencoded))$/;
/** In Unicode mode, half of a whole pair does not match. */
const ESCAPED_BYTES = /([\udc80-\udcff]+)/u;
const encoder = new TextEncoder();

export function formOf(contentType = "text/plain"): "text" | "json" | "binary" {
  const essence = contentType.replace(/;.*/s, "").trim().toLowerCase();
  if (essence === "application/json") return "json";
  return TEXT_TYPES.test(essence) ? "text" : "binary";
}

export function textDecoder(contentType?: string): (chunk: string) => string {
  const form = formOf(contentType);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const decode = (bytes: Uint8Array) => decoder.decode(bytes, { stream: true });
  const lowBytes = (text: string) => Uint8Array.from(text, (unit) => unit.charCodeAt(0));
  if (form === "json") return (chunk) => chunk;
  if (form === "binary") return (chunk) => decode(lowBytes(atob(chunk)));
  let half = "";
  let midCharacter = false;
  return (chunk) => {
    let text = half + chunk;
    if (!midCharacter && !/\p{Surrogate}/u.test(text)) {
      half = "";
      return text;
    }
    half = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
    text = text.slice(0, text.length - half.length);
    const parts = text.split(ESCAPED_BYTES);
    midCharacter = parts.at(-1) === "";
    return parts.map((part, n) => decode(n % 2 ? lowBytes(part) : encoder.encode(part))).join("");
  };
}
