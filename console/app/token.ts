// The token stays in this tab's session storage, and a new tab asks those that are open for it.
// A shared link's token is kept apart, for its one stream, and stays in its own tab.
import { currentRoute, rewrite } from "./route";

const OWN = `trilane-token ${location.pathname}`;
const LINK = `trilane-link ${location.pathname}`;
/** In local storage, so that it also reaches a tab that is elsewhere just then. */
const SIGNED_OUT = `trilane-signed-out ${location.pathname}`;
const ASKING_MS = 150;
const tabs = new BroadcastChannel(OWN);

const kept = (key: string) => JSON.parse(sessionStorage.getItem(key) ?? "{}");

function ownToken(): string | undefined {
  if (kept(OWN).after !== localStorage.getItem(SIGNED_OUT)) sessionStorage.removeItem(OWN);
  return kept(OWN).token;
}

tabs.addEventListener("message", ({ data }) => {
  if (data.wanted && ownToken()) tabs.postMessage({ token: ownToken() });
});

/** Takes it out of the address bar, wherever it was put. */
export function tokenInAddress(): string | undefined {
  const misplaced = [location.search, location.hash].map((part) =>
    new URLSearchParams(part.slice(1)).get("token"),
  );
  const token = currentRoute().query.get("token") ?? misplaced[0] ?? misplaced[1];
  if (token === null) return;
  const place = /^#\//.test(location.hash) ? location.hash : "";
  history.replaceState(null, "", location.pathname + place);
  rewrite({ token: undefined });
  return token || undefined;
}

/** The one for the place that the address names. */
export function keptToken(): string | undefined {
  const { page, name } = currentRoute();
  if (page === "streams" && name === kept(LINK).stream) return kept(LINK).token;
  if (ownToken()) sessionStorage.removeItem(LINK);
  return ownToken();
}

export function tokenOfOtherTabs(): Promise<string> {
  return new Promise((resolve) => {
    tabs.addEventListener("message", ({ data }) => data.token && resolve(data.token));
    tabs.postMessage({ wanted: true });
    setTimeout(resolve, ASKING_MS, "");
  });
}

export function keepToken(token: string, stream: string | null): void {
  const after = localStorage.getItem(SIGNED_OUT);
  sessionStorage.setItem(stream ? LINK : OWN, JSON.stringify({ token, stream, after }));
}

export function forgetToken(token: string): void {
  for (const key of [OWN, LINK]) if (kept(key).token === token) sessionStorage.removeItem(key);
}

export function signOutEverywhere(): void {
  localStorage.setItem(SIGNED_OUT, String(Math.random()));
}
