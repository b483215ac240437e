const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en");
const UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "m"],
  [1, "s"],
] as const;

export const count = (value: number) => whole.format(value);

export const rough = (value: number) => compact.format(Math.round(10 * value) / 10);

export const plural = (value: number, noun: string) =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function bytes(value: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), 3);
  return `${rough(value / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** In its two largest units. */
export function duration(milliseconds: number): string {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  const index = UNITS.findIndex(([size]) => seconds >= size);
  const [size, unit] = UNITS[index] ?? [1, "s"];
  const next = index < 0 ? undefined : UNITS[index + 1];
  const rest = next ? ` ${Math.floor((seconds % size) / next[0])}${next[1]}` : "";
  return `${Math.floor(seconds / size)}${unit}${rest}`;
}

/** Of something that is over. */
export const took = (milliseconds: number) =>
  milliseconds < 10_000 ? `${(milliseconds / 1000).toFixed(1)}s` : duration(milliseconds);

export const moment = (time: number) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** Spells out what would be invisible, or would reorder the text around it. Joiners stay. */
export const visible = (text: string) =>
  text.replace(
    /(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}]/gu,
    (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`,
  );

export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export const messageOf = (error: unknown) =>
  `${sentence(error instanceof Error ? error.message : String(error))}.`;
