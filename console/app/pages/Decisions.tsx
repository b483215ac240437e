import { useEffect, useRef, useState } from "preact/hooks";
import { TrilaneError } from "../../client";
import type { Decision } from "../../client/trilane";
import { count, visible } from "../format";
import { useAction } from "../hooks";
import { Empty, Name, Problem, Span, Status } from "../parts";
import type { Pending } from "../pending";
import { may, useSession } from "../session";

const MOST_SHOWN = 100;

/** An id can be deleted and asked anew. */
const keyOf = (decision: Decision) => `${decision.askedAt} ${decision.decision}`;

function Card({ asked, pending }: { asked: Decision; pending: boolean }) {
  const { relay, identity } = useSession();
  const action = useAction();
  const [outcome, setOutcome] = useState<Decision>();
  const { decision } = asked;
  useEffect(() => {
    if (pending || outcome) return;
    const gone = { ...asked, status: "absent" as const };
    relay.request("get-decision", { decision }).then(
      (found) => setOutcome(keyOf(found) === keyOf(asked) ? found : gone),
      () => setOutcome(gone),
    );
  }, [pending]);
  const answer = (choice: string) =>
    action.run(async () => {
      try {
        setOutcome(await relay.answer(decision, choice));
      } catch (error) {
        if (error instanceof TrilaneError) setOutcome(error.details.outcome as Decision);
        throw error;
      }
    });
  const allowed = may(identity, "answer", decision);
  const closed = !allowed || !pending || !!outcome || action.busy;
  return (
    <article class="card decision" data-settled={!!outcome}>
      <h2>{visible(asked.title)}</h2>
      <p class="quiet">
        <Name text={decision} /> · asked by <Name text={asked.askedBy} />{" "}
        <Span time={asked.askedAt} /> ago
      </p>
      {asked.subject && <pre>{visible(asked.subject.replaceAll("\r\n", "\n"))}</pre>}
      <div class="choices">
        {asked.choices.map((choice) => (
          <button
            type="button"
            key={choice}
            class={outcome?.choice === choice ? "primary" : ""}
            aria-disabled={closed}
            onClick={() => closed || answer(choice)}
          >
            <bdi>{visible(choice)}</bdi>
          </button>
        ))}
        <output class="quiet">
          {outcome ? (
            <>
              <Status status={outcome.status === "absent" ? "deleted" : outcome.status} />
              {outcome.decidedBy && ` by ${visible(outcome.decidedBy)}`}
            </>
          ) : (
            <>
              {asked.deadline && (
                <span aria-live="off">
                  {asked.default ? `“${visible(asked.default)}” stands in ` : "Expires in "}
                  <Span time={asked.deadline} />.{" "}
                </span>
              )}
              {!asked.deadline && "No deadline. "}
              {!allowed && "This token may not answer."}
            </>
          )}
        </output>
      </div>
      <Problem text={action.problem} />
    </article>
  );
}

export function Decisions({ pending }: { pending: Pending }) {
  // A card keeps its place until the page is left, so that a click never lands on another's button.
  const shown = useRef(new Map<string, Decision>()).current;
  const [room, setRoom] = useState(MOST_SHOWN);
  const open = new Set(pending.decisions?.map(keyOf));
  const unseen = pending.decisions?.filter((one) => !shown.has(keyOf(one))) ?? [];
  unseen.sort((a, b) => a.askedAt - b.askedAt);
  for (const one of unseen.splice(0, room - shown.size)) shown.set(keyOf(one), one);
  const settled = [...shown.keys()].filter((key) => !open.has(key));
  const tidy = () => {
    for (const key of settled) shown.delete(key);
    setRoom(room + (settled.length ? 1 : MOST_SHOWN));
  };
  return (
    <div class="page narrow-page">
      <div class="tools">
        <h1>Decisions</h1>
        <span class="quiet">{count(pending.count)} pending</span>
        <button type="button" class="end" disabled={!settled.length} onClick={tidy}>
          Clear the settled
        </button>
      </div>
      <Problem text={pending.problem} />
      {[...shown].map(([key, asked]) => (
        <Card key={key} asked={asked} pending={open.has(key)} />
      ))}
      {unseen.length > 0 && (
        <button type="button" onClick={() => setRoom(room + MOST_SHOWN)}>
          Show more ({count(unseen.length)})
        </button>
      )}
      {pending.decisions && !shown.size && (
        <Empty title="Nothing is waiting for you">
          <p>When an agent asks a question, it appears here, and the tab's title counts it.</p>
          <pre>trilane ask "Deploy now?" --choice yes --choice no</pre>
        </Empty>
      )}
    </div>
  );
}
