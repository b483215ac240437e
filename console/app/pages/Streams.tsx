import type { StreamInfo, Status as StreamStatus } from "../../client/trilane";
import { count, sentence } from "../format";
import { useRates } from "../hooks";
import { Listing, Search, searched, usePage } from "../paging";
import { Ago, Choice, Empty, Rate, Span, Status, StreamLink } from "../parts";
import { absolute, amend, type Route } from "../route";
import { useSession } from "../session";
import type { Column } from "../Table";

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
  const columns: Column<StreamInfo>[] = [
    ["Name", "", (row) => <StreamLink stream={row.stream} />],
    ["Status", "", (row) => <Status {...row} />],
    ["Rate", "number", (row) => <Rate values={rates.get(String(row.epoch))} />],
    ["Chunks", "number wide", (row) => count(row.nextOffset - row.firstOffset)],
    ["Last change", "number wide quiet", (row) => <Ago time={row.updatedAt} />],
    ["Age", "number quiet", (row) => <Span time={row.createdAt} />],
  ];
  return (
    <Listing
      title="Streams"
      {...{ route, page, columns }}
      keyOf={(row) => row.stream}
      tools={
        <>
          <Search route={route} label="Search streams" />
          <Choice
            label="Status"
            options={[["", "All"], ...STATUSES.map((one) => [one, sentence(one)] as const)]}
            value={status ?? ""}
            onChange={(chosen) => amend({ status: chosen, after: undefined })}
          />
        </>
      }
      empty={filtered ? <Empty title="No stream matches" /> : <FirstSteps />}
    />
  );
}
