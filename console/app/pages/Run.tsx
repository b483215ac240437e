import { useRef } from "preact/hooks";
import type { Relay, Run, Task } from "../../client/trilane";
import { count, took, visible } from "../format";
import { useAction, usePoll } from "../hooks";
import { gather, Search, searched } from "../paging";
import { Choice, Name, Problem, Progress, Span, Status } from "../parts";
import { amend, href, type Route } from "../route";
import { may, useSession } from "../session";
import { type Column, Table } from "../Table";
import { Graph, type Needs } from "./Graph";

const MOST_SHOWN = 150;
/** Of a run too large to show whole, these come first. */
const BY_INTEREST = ["in-doubt", "failed", "running", "delayed", "ready", "blocked", "pending"];

interface Seen {
  run: Run;
  tasks: Task[];
  needs: Needs;
}

/** Definitions are read once, and tasks only while they can change. */
async function read(relay: Relay, name: string, stop: AbortSignal, last?: Seen): Promise<Seen> {
  const run = await relay.request("get-run", { run: name });
  const same = last?.run.submittedAt === run.submittedAt && last.tasks.length === run.total;
  if (same && run.endedAt && run.endedAt === last.run.endedAt) return { ...last, run };
  const listing = async (after: string | undefined) => {
    const found = await relay.request("list-tasks", { run: name, after, definitions: !same });
    return { rows: found.tasks, after: found.more ? found.after : undefined };
  };
  const { rows: tasks } = await gather(listing, Infinity, stop);
  const needs = same ? last.needs : new Map(tasks.map((one) => [one.task, one.definition ?? {}]));
  return { run, tasks, needs };
}

function pick(tasks: Task[]): Task[] {
  const rank = (task: Task) => BY_INTEREST.indexOf(task.status) >>> 0;
  if (tasks.length <= MOST_SHOWN) return tasks;
  const picked = new Set(tasks.toSorted((a, b) => rank(a) - rank(b)).slice(0, MOST_SHOWN));
  return tasks.filter((task) => picked.has(task));
}

function columnsOf(run: string, needs: Needs): Column<Task>[] {
  const output = (task: string) => href("streams", `${run}/${task}`);
  const named = ({ task, last }: Task) => (
    <>
      <a href={output(task)}>
        <Name text={task} />
      </a>
      <small class={last?.error ? "error" : ""}>
        {visible((last?.error ?? needs.get(task)?.command?.join(" ") ?? "").slice(0, 300))}
      </small>
    </>
  );
  const standing = ({ task, status, last, undo }: Task) => (
    <>
      <Status status={status} exitCode={last?.exitCode} />
      <small>{undo && <a href={output(`${task}:undo`)}>undo {undo}</a>}</small>
    </>
  );
  const time = ({ last }: Task) =>
    last && (last.endedAt ? took(last.endedAt - last.startedAt) : <Span time={last.startedAt} />);
  return [
    ["Task", "", named],
    ["Status", "", standing],
    ["Worker", "wide quiet names", ({ last }) => <Name text={last?.holder ?? ""} />],
    ["Attempt", "number wide", ({ last }) => last?.attempt],
    ["Time", "number quiet", time],
  ];
}

export function RunPage({ name, route }: { name: string; route: Route }) {
  const { relay, identity } = useSession();
  const last = useRef<Seen | undefined>(undefined);
  const { value, problem, refresh } = usePoll(
    (stop) => read(relay, name, stop, last.current),
    name,
  );
  last.current = value;
  const action = useAction();
  const button = (text: string, step: "pause" | "resume" | "cancel") => (
    <button
      type="button"
      class={step === "cancel" ? "danger" : ""}
      disabled={action.busy}
      onClick={() => {
        if (step === "cancel" && !confirm("Cancel this run, and undo its finished tasks?")) return;
        action.run(() => relay.request("steer-run", { run: name, do: step }).then(refresh));
      }}
    >
      {text}
    </button>
  );
  if (!value) return <div class="page">{<Problem text={problem} />}</div>;
  const { run, tasks, needs } = value;
  const steers = may(identity, "steer", name) || may(identity, "submit", name);
  const [text, status] = [searched(route).toLowerCase(), route.query.get("status") ?? ""];
  const matching = tasks.filter(
    (task) => task.task.toLowerCase().includes(text) && ["", task.status].includes(status),
  );
  const shown = pick(matching);
  const statuses = Object.keys({ ...run.counts, [status]: 0 }).filter(
    (one) => run.counts[one] || (one && one === status),
  );
  return (
    <div class="page">
      <div class="tools">
        <h1>
          <Name text={name} />
        </h1>
        <Status status={run.status} />
        <span class="quiet">
          submitted by <Name text={run.submittedBy} /> <Span time={run.submittedAt} /> ago ·{" "}
          <a href={href("streams", name)}>events</a>
        </span>
        {steers && ["running", "paused"].includes(run.status) && (
          <div class="buttons end">
            {run.status === "paused" ? button("Resume", "resume") : button("Pause", "pause")}
            {button("Cancel run", "cancel")}
          </div>
        )}
      </div>
      <Problem text={action.problem} />
      <Progress counts={run.counts} />
      <div class="tools">
        <Search route={route} label="Search tasks" />
        <Choice
          label="Status"
          options={[
            ["", `All ${count(run.total)}`],
            ...statuses.map((one) => [one, `${one} ${count(run.counts[one] ?? 0)}`] as const),
          ]}
          value={status}
          onChange={(chosen) => amend({ status: chosen })}
        />
      </div>
      {shown.length < matching.length && (
        <p class="quiet">
          Showing {count(shown.length)} of {count(matching.length)} tasks, those that need attention
          first. Search to find others.
        </p>
      )}
      {shown.length > 0 && <Graph run={name} tasks={shown} needs={needs} />}
      <Table rows={shown} columns={columnsOf(name, needs)} keyOf={(row) => row.task} />
    </div>
  );
}
