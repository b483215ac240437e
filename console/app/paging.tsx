// A live page of a listing, with its search. Both are in the address, so Back returns to them.

import type { ComponentChildren } from "preact";
import { type Polled, usePoll } from "./hooks";
import { Problem } from "./parts";
import { amend, type Route } from "./route";
import { type Column, Table } from "./Table";

const PAGE_LENGTH = 50;

export interface Page<T> {
  rows: T[];
  /** Where the next page begins, if there is one. */
  after?: string;
}

type Read<T> = (after: string | undefined, limit: number) => Promise<Page<T>>;

/** The server's pages may be short or empty, so this reads on until it has enough. */
export async function gather<T>(read: Read<T>, length: number, stop: AbortSignal, after?: string) {
  const rows: T[] = [];
  do {
    const page = await read(after, Math.min(length - rows.length, 500));
    rows.push(...page.rows);
    after = page.after;
  } while (after !== undefined && rows.length < length && !stop.aborted);
  return { rows, after };
}

/** Where each page so far began. No position holds a tab. */
const trail = ({ query }: Route) => query.get("after")?.split("\t") ?? [];

export const usePage = <T,>(route: Route, read: Read<T>): Polled<Page<T>> =>
  usePoll((stop) => gather(read, PAGE_LENGTH, stop, trail(route).at(-1)), route.query.toString());

function Pager({ route, page }: { route: Route; page: Polled<Page<unknown>> }) {
  const starts = trail(route);
  const next = page.value?.after;
  if (!starts.length && next === undefined) return null;
  const go = (to: unknown[]) => page.stale || amend({ after: to.join("\t") });
  return (
    <nav class="pager" aria-label="Pages">
      <button type="button" disabled={!starts.length} onClick={() => go(starts.slice(0, -1))}>
        Previous
      </button>
      <span class="quiet">Page {starts.length + 1}</span>
      <button type="button" disabled={next === undefined} onClick={() => go([...starts, next])}>
        Next
      </button>
    </nav>
  );
}

export const searched = ({ query }: Route) => query.get("q")?.trim() ?? "";

export const Search = ({ route, label }: { route: Route; label: string }) => (
  <input
    type="search"
    aria-label={label}
    placeholder={label}
    maxLength={512}
    spellcheck={false}
    autocapitalize="off"
    value={route.query.get("q") ?? ""}
    onInput={(event) => amend({ q: event.currentTarget.value, after: undefined })}
  />
);

export function Listing<Row>(props: {
  title: string;
  tools: ComponentChildren;
  route: Route;
  page: Polled<Page<Row>>;
  columns: Column<Row>[];
  keyOf(row: Row): string;
  empty: ComponentChildren;
}) {
  const { page } = props;
  return (
    <div class="page">
      <div class="tools">
        <h1>{props.title}</h1>
        {props.tools}
      </div>
      <Problem text={page.problem} />
      <Table {...props} rows={page.value?.rows ?? []} stale={page.stale} />
      {page.value?.rows.length === 0 && !page.stale && props.empty}
      <Pager route={props.route} page={page} />
    </div>
  );
}
