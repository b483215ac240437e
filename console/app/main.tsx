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
import { currentRoute } from "./route";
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

/** An empty token gets in where the server needs none. */
function signIn(given: string): void {
  const earlier = relay;
  const attempt = connect({
    token: given,
    onState(state, error) {
      if (relay !== attempt) return;
      if (state === "connected" && given) tokens.keepToken(given, !attempt.identity?.only);
      if (state === "closed") tokens.forgetToken();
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
  if (!relay?.identity?.only) tokens.signOutEverywhere(token);
  relay?.close();
}

function arrive(): void {
  const given = tokens.tokenInAddress();
  if (given) signIn(given);
  else show();
}

addEventListener("hashchange", arrive);
tokens.onSignOut((ended) => ended === token && relay?.close());
arrive();
if (!relay) void tokens.knownToken().then((known) => relay ?? signIn(known));
