// What is around every page: where to go, the connection, and the keys.
import { useEffect, useRef, useState } from "preact/hooks";
import { sentence, visible } from "./format";
import { Agents } from "./pages/Agents";
import { Decisions } from "./pages/Decisions";
import { Health } from "./pages/Health";
import { RunPage } from "./pages/Run";
import { Runs } from "./pages/Runs";
import { Streams } from "./pages/Streams";
import { Choice, Empty, Name, Span } from "./parts";
import { usePending } from "./pending";
import { href, type Route } from "./route";
import { may, mayMeasure, useSession } from "./session";
import { StreamPage } from "./stream/StreamPage";
import { chooseTheme, chosenTheme, THEMES } from "./theme";

const STEPS: Record<string, number> = { j: 1, k: -1 };

function onKey(event: KeyboardEvent): void {
  const target = event.target as HTMLElement;
  if (event.key === "Escape") {
    const menu = document.querySelector<HTMLDetailsElement>("details.menu[open]");
    menu?.removeAttribute("open");
    menu?.querySelector("summary")?.focus();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, textarea")) return;
  const rows = [...document.querySelectorAll<HTMLElement>("main tbody th a")];
  if (event.key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
  else if (STEPS[event.key]) rows[rows.indexOf(target) + (STEPS[event.key] ?? 0)]?.focus();
  else return;
  event.preventDefault();
}

addEventListener("keydown", onKey);
addEventListener("pointerdown", ({ target }) => {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(target as Node)) menu.removeAttribute("open");
  }
});

function Account({ onSignOut }: { onSignOut(): void }) {
  const { identity, token } = useSession();
  const [theme, setTheme] = useState(chosenTheme());
  const root = identity.subject === "$root";
  const names = identity.only ?? identity.prefixes.map((prefix) => `${prefix}*`).join(", ");
  return (
    <details class="menu account">
      <summary>
        <Name text={identity.only ? "Shared link" : root ? "Full access" : identity.subject} />
      </summary>
      <div>
        {!root && (
          <p>
            May {identity.rights.join(", ")} on <Name text={names} />
            {identity.expiresAt && (
              <>
                , for <Span time={identity.expiresAt} />
              </>
            )}
            .
          </p>
        )}
        <Choice
          label="Theme"
          options={THEMES.map((one) => [one, sentence(one)] as const)}
          value={theme}
          onChange={(chosen) => {
            chooseTheme(chosen);
            setTheme(chosen);
          }}
        />
        <p class="quiet keys">
          <kbd>/</kbd> searches, and <kbd>j</kbd> and <kbd>k</kbd> move in a list.
        </p>
        {token && (
          <button type="button" onClick={onSignOut}>
            Sign out
          </button>
        )}
      </div>
    </details>
  );
}

export function Shell({ route, onSignOut }: { route: Route; onSignOut(): void }) {
  const { identity, state } = useSession();
  const pending = usePending();
  const main = useRef<HTMLElement>(null);
  const reads = !identity.only && may(identity, "read");
  const offered = {
    streams: reads,
    agents: may(identity, "admin", ""),
    decisions: reads || may(identity, "answer"),
    runs: reads || may(identity, "submit"),
    health: may(identity, "admin") || mayMeasure(identity),
  };
  const tabs = Object.keys(offered).filter((tab) => offered[tab as keyof typeof offered]);
  const home = !route.name && route.page === "streams";
  const name = identity.only ?? route.name;
  const page = identity.only ? "streams" : home ? (tabs[0] ?? "") : route.page;

  useEffect(() => {
    const badge = pending.count ? `(${pending.count}) ` : "";
    document.title = `${badge}${visible(name) || sentence(page)} · Trilane`;
  }, [pending.count, page, name]);
  useEffect(() => {
    main.current?.scrollTo(0, 0);
    main.current?.focus();
  }, [page, name]);

  function content() {
    if (page === "streams" && name) return <StreamPage key={name} name={name} route={route} />;
    if (page === "runs" && name) return <RunPage key={name} name={name} route={route} />;
    if (page === "streams") return <Streams route={route} />;
    if (page === "agents") return <Agents route={route} />;
    if (page === "decisions") return <Decisions pending={pending} />;
    if (page === "runs") return <Runs route={route} />;
    if (page === "health") return <Health />;
    return page ? (
      <Empty title="There is no such page" />
    ) : (
      <Empty title="This token can see nothing">
        <p>Sign out, and use one with the right to read.</p>
      </Empty>
    );
  }

  return (
    <div class="shell" data-state={state}>
      <header>
        <a class="brand" href={href("streams", identity.only ?? "")}>
          <img src="icon.svg" alt="" />
          Trilane
        </a>
        <nav aria-label="Sections">
          {tabs.map((tab) => (
            <a key={tab} href={href(tab)} aria-current={tab === page ? "page" : undefined}>
              {sentence(tab)}
              {tab === "decisions" && pending.count > 0 && <b class="badge">{pending.count}</b>}
            </a>
          ))}
        </nav>
        <output class="status link" data-status={state}>
          {state}
        </output>
        <Account onSignOut={onSignOut} />
      </header>
      <main ref={main} tabIndex={-1}>
        {content()}
      </main>
    </div>
  );
}
