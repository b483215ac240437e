import type { Agent } from "../../client/trilane";
import { useRates } from "../hooks";
import { Listing, Search, searched, usePage } from "../paging";
import { Ago, Empty, Name, Rate, Span, Status, StreamLink } from "../parts";
import type { Route } from "../route";
import { useSession } from "../session";
import type { Column } from "../Table";

const STREAMS_SHOWN = 3;

const keyOf = (agent: Agent) => `${agent.instance}\n${agent.identity}`;

const Produced = ({ streams }: { streams: string[] }) => (
  <>
    {streams.slice(0, STREAMS_SHOWN).map((stream) => (
      <div key={stream}>
        <StreamLink stream={stream} />
      </div>
    ))}
    {streams.length > STREAMS_SHOWN && <small>and more</small>}
  </>
);

function About({ agent }: { agent: Agent }) {
  const capability = JSON.stringify(agent.capability).replace(/^{}$/, "");
  return (
    <>
      <Name text={agent.instance} />
      <small>
        <Name text={`${agent.identity} at ${agent.address} ${capability}`} />
      </small>
      <div class="narrow">
        <Produced streams={agent.streams} />
      </div>
    </>
  );
}

export function Agents({ route }: { route: Route }) {
  const { relay } = useSession();
  const prefix = searched(route);
  const page = usePage(route, async (after, limit) => {
    const found = await relay.request("list-agents", { prefix, after, limit });
    return { rows: found.agents, after: found.after };
  });
  const rows = page.value?.rows ?? [];
  const rates = useRates(
    rows.map((row) => [keyOf(row), row.chunks]),
    page.at,
  );
  const columns: Column<Agent>[] = [
    ["Instance", "", (row) => <About agent={row} />],
    ["Status", "", (row) => <Status status={row.connected ? "connected" : "away"} />],
    ["Streams", "wide names", (row) => <Produced streams={row.streams} />],
    ["Rate", "number", (row) => <Rate values={rates.get(keyOf(row))} />],
    ["Last seen", "number wide quiet", (row) => <Ago time={row.lastSeen} />],
    ["Age", "number quiet", (row) => <Span time={row.registeredAt} />],
  ];
  return (
    <Listing
      title="Agents"
      {...{ route, page, columns, keyOf }}
      tools={<Search route={route} label="Name starts with" />}
      empty={
        <Empty title={prefix ? "No agent matches" : "No agent has registered"}>
          <p>An agent is listed here from when it registers until it leaves.</p>
          <pre>{'await relay.register("reviewer-1", {"model": "large"})'}</pre>
        </Empty>
      }
    />
  );
}
