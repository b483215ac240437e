// Signs in, and shows the page that the address names.
import "@xterm/xterm/css/xterm.css";
import "./styles/base.css";
import "./styles/pages.css";
import "./styles/stream.css";
import { render } from "preact";
import { connect } from "../client";
import type { Relay } from "../client/trilane";
import { messageOf } from "./format";
import { SignIn } from "./pages/SignIn";
import { currentRoute, href } from "./route";
import { Shell } from "./Shell";
import { SessionContext } from "./session";
import * as tokens from "./token";

const root = document.getElementById("app") as HTMLElement;
let relay: Relay | undefined;
let token = "";
let problem: string | undefined;
/** Whether the form is what was shown last. It stays while its token is tried. */
let asking = false;
let sessions = 0;

function show(): void {
  if (relay?.identity && relay.state !== "closed") {
    asking = false;
    const session = { relay, token, identity: relay.identity, state: relay.state };
    render(
      <SessionContext.Provider key={sessions} value={session}>
        <Shell route={currentRoute()} onSignOut={signOut} />
      </SessionContext.Provider>,
      root,
    );
  } else if (asking || relay?.state === "closed") {
    asking = true;
    render(<SignIn problem={problem} busy={relay?.state !== "closed"} onToken={signIn} />, root);
  } else render(<p class="waiting">Connecting to the relay…</p>, root);
}

function keep({ identity }: Relay, given: string): void {
  const only = identity?.only ?? null;
  tokens.keepToken(given, only);
  const { page, name } = currentRoute();
  if (only && (page !== "streams" || name !== only)) location.replace(href("streams", only));
}

/** An empty token gets in where the server needs none. */
function signIn(given: string): void {
  const earlier = relay;
  let admitted = false;
  const attempt = connect({
    token: given,
    onState(state, error) {
      if (relay !== attempt) return;
      if (state === "connected" && given && !admitted) keep(attempt, given);
      admitted ||= state === "connected";
      if (state === "closed") tokens.forgetToken(given);
      problem = given && error && error.code !== "closed" ? messageOf(error) : undefined;
      show();
    },
  });
  [relay, token, problem] = [attempt, given, undefined];
  sessions++;
  earlier?.close();
  show();
}

function signOut(): void {
  if (!relay?.identity?.only) tokens.signOutEverywhere();
  relay?.close();
}

/** After the address has changed, or somebody has signed out elsewhere. */
function review(): void {
  const given = tokens.tokenInAddress();
  const kept = tokens.keptToken();
  if (given) signIn(given);
  else if (relay?.state === "connecting") show();
  else if (kept && kept !== token) signIn(kept);
  else if (!kept && token && relay?.state !== "closed") relay?.close();
  else show();
}

for (const event of ["hashchange", "storage", "pageshow"]) addEventListener(event, review);
review();
if (!relay) void tokens.tokenOfOtherTabs().then((known) => relay ?? signIn(known));
