import type { Agent } from "../../client/trilane";
import { useRates } from "../hooks";
import { Pager, Search, searched, usePage } from "../paging";
import { Empty, Name, Problem, Rate, Span, Status, StreamLink } from "../parts";
import type { Route } from "../route";
import { useSession } from "../session";

const STREAMS_SHOWN = 3;

const keyOf = (agent: Agent) => `${agent.instance}\n${agent.identity}`;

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
  return (
    <div class="page">
      <div class="tools">
        <h1>Agents</h1>
        <Search route={route} label="Name starts with" />
      </div>
      <Problem text={page.problem} />
      {rows.length > 0 && (
        <table aria-busy={page.stale}>
          <thead>
            <tr>
              <th>Instance</th>
              <th>Status</th>
              <th class="wide">Streams</th>
              <th class="number">Rate</th>
              <th class="number wide">Last seen</th>
              <th class="number">Age</th>
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => {
              const streams = row.streams.slice(0, STREAMS_SHOWN).map((stream) => (
                <div key={stream}>
                  <StreamLink stream={stream} />
                </div>
              ));
              const capability = JSON.stringify(row.capability).replace(/^{}$/, "");
              return (
                <tr key={keyOf(row)}>
                  <th scope="row">
                    <Name text={row.instance} />
                    <small>
                      <Name text={`${row.identity} at ${row.address} ${capability}`} />
                    </small>
                    <div class="narrow">{streams}</div>
                  </th>
                  <td>
                    <Status status={row.connected ? "connected" : "away"} />
                  </td>
                  <td class="wide names">
                    {streams}
                    {row.streams.length > STREAMS_SHOWN && <small>and more</small>}
                  </td>
                  <td class="number">
                    <Rate values={rates.get(keyOf(row))} />
                  </td>
                  <td class="number wide quiet">
                    <Span time={row.lastSeen} /> ago
                  </td>
                  <td class="number quiet">
                    <Span time={row.registeredAt} />
                  </td>
                </tr>
              );
            })}
          </tbody>
        </table>
      )}
      {page.value && !page.stale && !rows.length && (
        <Empty title={prefix ? "No agent matches" : "No agent has registered"}>
          <p>An agent is listed here from when it registers until it leaves.</p>
          <pre>{'await relay.register("reviewer-1", {"model": "large"})'}</pre>
        </Empty>
      )}
      <Pager route={route} page={page} />
    </div>
  );
}
