// A run's tasks from left to right, with what each needs.
import dagre from "@dagrejs/dagre";
import { useMemo } from "preact/hooks";
import type { Task } from "../../client/trilane";
import { visible } from "../format";
import { Name, Status } from "../parts";
import { href } from "../route";

export type Needs = Map<string, NonNullable<Task["definition"]>>;
type Point = { x: number; y: number };
type Edge = { from: number; to: number; any: boolean };

const NODE = { width: 150, height: 46 };
/** Laying out takes time by the columns that edges cross, so the longest ones past this go. */
const MOST_CROSSED = 500;

function edgesOf(names: string[], needs: Needs): Edge[] {
  const numbers = new Map(names.map((name, number) => [name, number]));
  return names.flatMap((name, to) => {
    const { after = [], afterAny = [] } = needs.get(name) ?? {};
    const among = (needed: string[], any: boolean) =>
      needed.flatMap((one) => numbers.get(one) ?? []).map((from) => ({ from, to, any }));
    return [...among(after, false), ...among(afterAny, true)];
  });
}

function affordable(edges: Edge[]): Edge[] {
  const into = Map.groupBy(edges, (edge) => edge.to);
  const columns: number[] = [];
  const column = (task: number): number => {
    columns[task] ??= Math.max(0, ...(into.get(task) ?? []).map((edge) => column(edge.from) + 1));
    return columns[task];
  };
  const length = (edge: Edge) => column(edge.to) - column(edge.from);
  let left = MOST_CROSSED;
  return edges
    .toSorted((a, b) => length(a) - length(b))
    .filter((edge) => {
      left -= length(edge);
      return left >= 0;
    });
}

function curve([start, ...rest]: Point[]): string {
  let from = start as Point;
  let path = `M${from.x},${from.y}`;
  for (const to of rest) {
    const middle = (from.x + to.x) / 2;
    path += `C${middle},${from.y} ${middle},${to.y} ${to.x},${to.y}`;
    from = to;
  }
  return path;
}

/** Tasks go by number, since a name such as `__proto__` must not become an object's key. */
function layOut(names: string[], needs: Needs) {
  const all = edgesOf(names, needs);
  const edges = affordable(all);
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", nodesep: 12, edgesep: 8, ranksep: 44, marginx: 16, marginy: 16 });
  for (const number of names.keys()) graph.setNode(`${number}`, { ...NODE });
  for (const { from, to } of edges) graph.setEdge(`${from}`, `${to}`, {});
  dagre.layout(graph);
  const places: Point[] = names.map((_, number) => graph.node(`${number}`));
  const side = (task: number, sign: number) => {
    const { x, y } = places[task] as Point;
    return { x: x + (sign * NODE.width) / 2, y };
  };
  const paths = edges.map(({ from, to, any }) => {
    // Every other bend is in a column of tasks, where the edge has to keep out of their way.
    const bends: Point[] = graph.edge(`${from}`, `${to}`).points.slice(1, -1);
    const passes = bends.flatMap(({ x, y }, n) =>
      n % 2 ? [-1, 1].map((sign) => ({ x: x + (sign * NODE.width) / 2, y })) : [],
    );
    return { any, path: curve([side(from, 1), ...passes, side(to, -1)]) };
  });
  const { width = 0, height = 0 } = graph.graph();
  return { width, height, places, paths, omitted: all.length - edges.length };
}

export function Graph({ run, tasks, needs }: { run: string; tasks: Task[]; needs: Needs }) {
  const names = tasks.map((task) => task.task);
  const { width, height, places, paths, omitted } = useMemo(
    () => layOut(names, needs),
    [names.join("\n"), needs],
  );
  return (
    <>
      <section class="card graph" aria-label="Task graph">
        <div style={{ width: `${width}px`, height: `${height}px` }}>
          <svg width={width} height={height} aria-hidden="true">
            {paths.map(({ path, any }) => (
              <path key={path} d={path} class={any ? "any" : ""} />
            ))}
          </svg>
          {tasks.map(({ task, status }, number) => (
            <a
              key={task}
              href={href("streams", `${run}/${task}`)}
              title={visible(task)}
              data-status={status}
              style={{ left: `${places[number]?.x}px`, top: `${places[number]?.y}px` }}
            >
              <Name text={task} />
              <Status status={status} />
            </a>
          ))}
        </div>
      </section>
      {omitted > 0 && <p class="quiet">{omitted} more dependencies are not drawn.</p>}
    </>
  );
}
