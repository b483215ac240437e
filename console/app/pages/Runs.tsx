import { count, took } from "../format";
import { Pager, Search, searched, usePage } from "../paging";
import { Empty, Name, Problem, Progress, Span, Status } from "../parts";
import { href, type Route } from "../route";
import { useSession } from "../session";

export function Runs({ route }: { route: Route }) {
  const { relay } = useSession();
  const prefix = searched(route);
  const page = usePage(route, async (after, limit) => {
    const found = await relay.request("list-runs", { prefix, after, limit });
    return { rows: found.runs, after: found.after };
  });
  const rows = page.value?.rows ?? [];
  return (
    <div class="page">
      <div class="tools">
        <h1>Runs</h1>
        <Search route={route} label="Name starts with" />
      </div>
      <Problem text={page.problem} />
      {rows.length > 0 && (
        <table aria-busy={page.stale}>
          <thead>
            <tr>
              <th>Run</th>
              <th>Status</th>
              <th class="wide">Progress</th>
              <th class="number">Succeeded</th>
              <th class="number wide">Took</th>
              <th class="number">Age</th>
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row.run}>
                <th scope="row">
                  <a href={href("runs", row.run)}>
                    <Name text={row.run} />
                  </a>
                </th>
                <td>
                  <Status status={row.status} />
                </td>
                <td class="wide">
                  <Progress counts={row.counts} />
                </td>
                <td class="number">
                  {count(row.counts.succeeded ?? 0)} of {count(row.total)}
                </td>
                <td class="number wide quiet">
                  {row.endedAt ? took(row.endedAt - row.submittedAt) : "–"}
                </td>
                <td class="number quiet">
                  <Span time={row.submittedAt} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      {page.value && !page.stale && !rows.length && (
        <Empty title={prefix ? "No run matches" : "No runs yet"}>
          <p>A run is a graph of tasks, which workers take in the order that it allows.</p>
          <pre>{"trilane tasks submit graph.json\ntrilane tasks work RUN"}</pre>
        </Empty>
      )}
      <Pager route={route} page={page} />
    </div>
  );
}
