import type { Run } from "../../client/trilane";
import { count, took } from "../format";
import { Listing, Search, searched, usePage } from "../paging";
import { Empty, Name, Progress, Span, Status } from "../parts";
import { href, type Route } from "../route";
import { useSession } from "../session";
import type { Column } from "../Table";

const COLUMNS: Column<Run>[] = [
  [
    "Run",
    "",
    ({ run }) => (
      <a href={href("runs", run)}>
        <Name text={run} />
      </a>
    ),
  ],
  ["Status", "", (row) => <Status status={row.status} />],
  ["Progress", "wide", (row) => <Progress counts={row.counts} />],
  ["Succeeded", "number", (row) => `${count(row.counts.succeeded ?? 0)} of ${count(row.total)}`],
  ["Took", "number wide quiet", (row) => (row.endedAt ? took(row.endedAt - row.submittedAt) : "–")],
  ["Age", "number quiet", (row) => <Span time={row.submittedAt} />],
];

export function Runs({ route }: { route: Route }) {
  const { relay } = useSession();
  const prefix = searched(route);
  const page = usePage(route, async (after, limit) => {
    const found = await relay.request("list-runs", { prefix, after, limit });
    return { rows: found.runs, after: found.after };
  });
  return (
    <Listing
      title="Runs"
      {...{ route, page }}
      columns={COLUMNS}
      keyOf={(row) => row.run}
      tools={<Search route={route} label="Name starts with" />}
      empty={
        <Empty title={prefix ? "No run matches" : "No runs yet"}>
          <p>A run is a graph of tasks, which workers take in the order that it allows.</p>
          <pre>{"trilane tasks submit graph.json\ntrilane tasks work RUN"}</pre>
        </Empty>
      }
    />
  );
}
