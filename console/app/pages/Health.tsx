import { useRef } from "preact/hooks";
import type { Viewer } from "../../client/trilane";
import { bytes, count, rough } from "../format";
import { usePoll, useRates } from "../hooks";
import { Name, Problem, Sparkline, Status, StreamLink } from "../parts";
import { may, mayMeasure, useSession } from "../session";
import { type Column, Table } from "../Table";

type Metrics = Map<string, number>;

const SLOWEST = 10;
const NODE_MS = 30_000;
const COUNTER = /_(total|sum|count|bucket)\b/;
const BUCKET = /^commit_seconds_bucket\{le="(.+)"\}$/;

/** Prometheus's text format. No label of ours holds a space. */
async function scrape(token: string, signal: AbortSignal): Promise<Metrics> {
  const headers: HeadersInit = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch("metrics", { headers, signal });
  if (!response.ok) throw new Error(`the metrics are refused with status ${response.status}`);
  const samples = (await response.text()).matchAll(/^(?:trilane_)?([a-z]\S*) (\S+)$/gm);
  return new Map([...samples].map(([, name, value]) => [name as string, Number(value)]));
}

/** Behind a proxy each reading may be of another node. This adds up those that were read lately. */
class Nodes {
  #latest = new Map<number | undefined, { at: number; metrics: Metrics }>();
  #counted: Metrics = new Map();

  add(metrics: Metrics): Metrics {
    const [node, at] = [metrics.get("start_time_seconds"), performance.now()];
    const before = this.#latest.get(node)?.metrics ?? metrics;
    this.#latest.set(node, { at, metrics });
    for (const [one, { at: then }] of this.#latest)
      if (at - then > NODE_MS) this.#latest.delete(one);
    for (const [name, value] of metrics) {
      const gauges = [...this.#latest.values()].map((one) => one.metrics.get(name) ?? 0);
      const grown = (this.#counted.get(name) ?? 0) + value - (before.get(name) ?? value);
      const gauge = name === "ready" ? Math.min(...gauges) : total(gauges);
      this.#counted.set(name, COUNTER.test(name) ? grown : gauge);
    }
    return new Map(this.#counted);
  }
}

const total = (values: number[] = []) => values.reduce((sum, value) => sum + value, 0);

/** The bucket under which 99 in 100 of the commits in the charts' time have stayed. */
function slowestCommits(rates: Map<string, number[]>): string {
  const enough = 0.99 * total(rates.get("commit_seconds_count"));
  const found = [...rates].find(([name, values]) => BUCKET.test(name) && total(values) >= enough);
  const bound = Number(BUCKET.exec(found?.[0] ?? "")?.[1]);
  if (!enough) return "no commits lately";
  return bound ? `99% within ${rough(1000 * bound)} ms` : "some take over 10 s";
}

function Tile(props: { title: string; figure: string; detail: string; values?: number[] }) {
  return (
    <section class="card tile" aria-label={props.title}>
      <h2>{props.title}</h2>
      <strong>{props.figure}</strong>
      <span class="quiet">{props.detail}</span>
      <Sparkline values={props.values ?? []} />
    </section>
  );
}

function Figures() {
  const { token } = useSession();
  const nodes = useRef(new Nodes()).current;
  const { value, at, problem } = usePoll(
    async (stop) => nodes.add(await scrape(token, stop)),
    token,
  );
  const rates = useRates([...(value ?? [])], at);
  const connections = useRef({ at: 0, values: [] as number[] }).current;
  if (!value) return <Problem text={problem} />;
  const now = (name: string) => value.get(name) ?? 0;
  const rate = (name: string) => rates.get(name)?.at(-1) ?? 0;
  if (connections.at !== at) {
    connections.at = at;
    connections.values = [...connections.values.slice(-29), now("connections")];
  }
  const commits = rates.get("commit_seconds_count") ?? [];
  const means = (rates.get("commit_seconds_sum") ?? []).flatMap((seconds, n) =>
    commits[n] ? (1000 * seconds) / commits[n] : [],
  );
  const sent = total(
    [...rates.keys()].filter((name) => name.startsWith("sent_bytes_total")).map(rate),
  );
  return (
    <>
      <p>
        <Status status={now("ready") ? "ready for writes" : "failing to write"} />
      </p>
      <div class="tiles">
        <Tile
          title="Stored"
          figure={`${rough(rate("chunks_stored_total"))} chunks/s`}
          detail={`${bytes(rate("stored_bytes_total"))}/s`}
          values={rates.get("chunks_stored_total")}
        />
        <Tile
          title="Delivered"
          figure={`${rough(rate("chunks_delivered_total"))} chunks/s`}
          detail={`${bytes(sent)}/s`}
          values={rates.get("chunks_delivered_total")}
        />
        <Tile
          title="Commit time"
          figure={means.length ? `${rough(means.at(-1) ?? 0)} ms` : "–"}
          detail={slowestCommits(rates)}
          values={means}
        />
        <Tile
          title="Connections"
          figure={count(now("connections"))}
          detail={`${count(now("subscriptions"))} subscriptions`}
          values={connections.values}
        />
      </div>
    </>
  );
}

const COLUMNS: Column<Viewer>[] = [
  ["Stream", "", (row) => <StreamLink stream={row.stream} />],
  ["Consumer", "names", (row) => <Name text={`${row.identity} at ${row.address}`} />],
  ["At offset", "number wide quiet", (row) => count(row.offset)],
  ["Chunks behind", "number", (row) => count(row.lag)],
];

function Slowest() {
  const { relay } = useSession();
  const { value, problem } = usePoll(
    () => relay.request("list-viewers", { slowest: true, limit: SLOWEST }),
    relay,
  );
  return (
    <>
      <h2>Slowest consumers</h2>
      <Problem text={problem} />
      {value?.viewers.length === 0 && <p class="quiet">Nobody is following a stream.</p>}
      <Table rows={value?.viewers ?? []} columns={COLUMNS} keyOf={(_, rank) => rank} />
    </>
  );
}

export function Health() {
  const { identity } = useSession();
  return (
    <div class="page">
      <div class="tools">
        <h1>Health</h1>
      </div>
      {mayMeasure(identity) ? <Figures /> : <p class="quiet">This token may not read metrics.</p>}
      {may(identity, "admin") && <Slowest />}
    </div>
  );
}
