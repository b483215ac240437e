import type { Status as StreamStatus } from "../../client/trilane";
import { count, sentence } from "../format";
import { useRates } from "../hooks";
import { Pager, Search, searched, usePage } from "../paging";
import { Choice, Empty, Problem, Rate, Span, Status, StreamLink } from "../parts";
import { absolute, amend, type Route } from "../route";
import { useSession } from "../session";

const STATUSES: StreamStatus[] = ["open", "completed", "failed", "cancelled", "abandoned"];

function FirstSteps() {
  const { prefixes } = useSession().identity;
  const url = absolute(".").replace(/\/$/, "");
  const name = `${prefixes[0]}hello`;
  const word = /^[\w./-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  return (
    <Empty title="No streams yet">
      <p>Run a command through the relay, and its output appears here as it is written.</p>
      <pre>
        {url !== "http://127.0.0.1:7410" && `export TRILANE_URL=${url}\n`}
        trilane run --stream {word} -- python3 -m this
      </pre>
      <p>Or stream an agent's tokens from Python:</p>
      <pre>
        {`async with trilane.connect() as relay, relay.produce(${JSON.stringify(name)}) as out:\n`}
        {'    await out.write("Hello")'}
      </pre>
      <p class="quiet">
        Away from the server's own machine, set <code>TRILANE_TOKEN</code> too.
      </p>
    </Empty>
  );
}

export function Streams({ route }: { route: Route }) {
  const { relay } = useSession();
  const text = searched(route);
  const status = STATUSES.find((one) => one === route.query.get("status"));
  const page = usePage(route, async (from, limit) => {
    const after = Number(from) || undefined;
    const found = await relay.request("search", { text, status, after, limit });
    return { rows: found.streams, after: found.after?.toString() };
  });
  const rows = page.value?.rows ?? [];
  const rates = useRates(
    rows.map((row) => [String(row.epoch), row.nextOffset]),
    page.at,
  );
  const filtered = text || status || route.query.has("after");
  return (
    <div class="page">
      <div class="tools">
        <h1>Streams</h1>
        <Search route={route} label="Search streams" />
        <Choice
          label="Status"
          options={[["", "All"], ...STATUSES.map((one) => [one, sentence(one)] as const)]}
          value={status ?? ""}
          onChange={(chosen) => amend({ status: chosen, after: undefined })}
        />
      </div>
      <Problem text={page.problem} />
      {rows.length > 0 && (
        <table aria-busy={page.stale}>
          <thead>
            <tr>
              <th>Name</th>
              <th>Status</th>
              <th class="number">Rate</th>
              <th class="number wide">Chunks</th>
              <th class="number wide">Last change</th>
              <th class="number">Age</th>
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row.stream}>
                <th scope="row">
                  <StreamLink stream={row.stream} />
                </th>
                <td>
                  <Status {...row} />
                </td>
                <td class="number">
                  <Rate values={rates.get(String(row.epoch))} />
                </td>
                <td class="number wide">{count(row.nextOffset - row.firstOffset)}</td>
                <td class="number wide quiet">
                  <Span time={row.updatedAt} /> ago
                </td>
                <td class="number quiet">
                  <Span time={row.createdAt} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      {page.value &&
        !page.stale &&
        !rows.length &&
        (filtered ? <Empty title="No stream matches" /> : <FirstSteps />)}
      <Pager route={route} page={page} />
    </div>
  );
}
