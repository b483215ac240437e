// The token stays in this tab's session storage, and a new tab asks those that are open for it.
import { amend, currentRoute } from "./route";

const KEY = `trilane-token ${location.pathname}`;
const ASKING_MS = 150;
const tabs = new BroadcastChannel(KEY);

/** What other tabs may have. A shared link's token is for its own tab alone. */
let offered: string | undefined;

tabs.addEventListener("message", ({ data }) => {
  if (data.wanted && offered) tabs.postMessage({ token: offered });
});

/** Takes it out of the address bar. */
export function tokenInAddress(): string | undefined {
  const token = currentRoute().query.get("token");
  if (token !== null) amend({ token: undefined });
  return token || undefined;
}

export async function knownToken(): Promise<string> {
  return (
    sessionStorage.getItem(KEY) ??
    new Promise((resolve) => {
      tabs.addEventListener("message", ({ data }) => data.token && resolve(data.token));
      tabs.postMessage({ wanted: true });
      setTimeout(resolve, ASKING_MS, "");
    })
  );
}

export function keepToken(token: string, offer: boolean): void {
  sessionStorage.setItem(KEY, token);
  offered = offer ? token : undefined;
}

export function forgetToken(): void {
  sessionStorage.removeItem(KEY);
  offered = undefined;
}

export function signOutEverywhere(token: string): void {
  tabs.postMessage({ signedOut: token });
}

export function onSignOut(listener: (token: string) => void): void {
  tabs.addEventListener("message", ({ data }) => data.signedOut && listener(data.signedOut));
}
