// The small things that several pages show.
import type { ComponentChildren } from "preact";
import { duration, moment, rough, visible } from "./format";
import { useNow } from "./hooks";
import { href } from "./route";

export const Name = ({ text }: { text: string }) => <bdi class="name">{visible(text)}</bdi>;

export const StreamLink = ({ stream }: { stream: string }) => (
  <a href={href("streams", stream)}>
    <Name text={stream} />
  </a>
);

export const Status = ({ status, exitCode }: { status: string; exitCode?: number | null }) => (
  <span class="status" data-status={status}>
    {status}
    {exitCode ? ` (${exitCode})` : ""}
  </span>
);

/** How long it is since then, or until then. */
export function Span({ time }: { time: number }) {
  const apart = Math.abs(useNow() - time);
  return <time title={moment(time)}>{duration(apart)}</time>;
}

export const Ago = ({ time }: { time: number }) => (
  <>
    <Span time={time} /> ago
  </>
);

export function Sparkline({ values }: { values: number[] }) {
  const top = Math.max(...values, Number.MIN_VALUE);
  const step = 100 / Math.max(values.length - 1, 1);
  const points = values.map((value, n) => `${n * step},${19 - 18 * (value / top)}`).join(" ");
  return (
    <svg class="sparkline" viewBox="0 0 100 20" preserveAspectRatio="none" aria-hidden="true">
      {values.length > 1 && <polygon points={`0,20 ${points} 100,20`} />}
      <polyline points={points} />
    </svg>
  );
}

export const Rate = ({ values = [] }: { values?: number[] }) =>
  values.some(Boolean) ? (
    <span class="rate">
      <Sparkline values={values} />
      <span>{rough(values.at(-1) ?? 0)}/s</span>
    </span>
  ) : (
    <span class="quiet">–</span>
  );

export const Problem = ({ text }: { text?: string }) =>
  text ? (
    <p class="problem" role="alert">
      {visible(text)}
    </p>
  ) : null;

export const Empty = ({ title, children }: { title: string; children?: ComponentChildren }) => (
  <section class="empty">
    <h2>{title}</h2>
    {children}
  </section>
);

/** Buttons of which one is on. */
export function Choice<T extends string | number>(props: {
  label: string;
  options: (readonly [T, string])[];
  value: T;
  onChange(value: T): void;
}) {
  return (
    <fieldset class="choice" aria-label={props.label}>
      {props.options.map(([value, text]) => (
        <button
          type="button"
          key={value}
          aria-pressed={value === props.value}
          onClick={() => props.onChange(value)}
        >
          {text}
        </button>
      ))}
    </fieldset>
  );
}

/** How many of a run's tasks have each status. */
export const Progress = ({ counts }: { counts: Record<string, number> }) => (
  <span class="progress" aria-hidden="true">
    {["succeeded", "failed", "blocked", "cancelled", "in-doubt", "running", "delayed", "ready"]
      .concat("pending")
      .map((status) => (
        <i key={status} data-status={status} style={{ flexGrow: counts[status] ?? 0 }} />
      ))}
  </span>
);
