// Where the console is: all in the fragment, so that it works under any path prefix.

export interface Route {
  page: string;
  /** Of a stream or a run. */
  name: string;
  query: URLSearchParams;
}

export type Query = Record<string, string | number | undefined>;

export function currentRoute(): Route {
  const [, page, name = "", query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  // This leaves a stray percent sign as it is, where decodeURIComponent would throw.
  const decoded = new URLSearchParams(`name=${name.replace(/[+&]/g, encodeURIComponent)}`);
  return {
    page: page || "streams",
    name: decoded.get("name") ?? "",
    query: new URLSearchParams(query),
  };
}

export function href(page: string, name = "", query: Query = {}): string {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  const path = name && `/${encodeURIComponent(name).replaceAll("%2F", "/")}`;
  return `#/${page}${path}${search && `?${search}`}`;
}

export const absolute = (link: string) => new URL(link, location.origin + location.pathname).href;

/** Change the query, with no new entry in the history. */
export function rewrite(changes: Query): void {
  const { page, name, query } = currentRoute();
  history.replaceState(null, "", href(page, name, { ...Object.fromEntries(query), ...changes }));
}

/** And show the result. */
export function amend(changes: Query): void {
  rewrite(changes);
  dispatchEvent(new Event("hashchange"));
}
