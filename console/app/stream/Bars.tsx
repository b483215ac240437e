// What is under the output: where the view is, the controls of a replay, and a line of input.
import { useRef } from "preact/hooks";
import type { StreamInfo } from "../../client/trilane";
import { count, messageOf, moment, plural } from "../format";
import { useAction } from "../hooks";
import { Choice, Problem } from "../parts";
import { amend } from "../route";
import { terminalSize } from "../screens/choose";
import { useSession } from "../session";
import { keySender, sendText } from "./sending";
import type { Viewer } from "./viewer";

const SPEEDS = [1, 4, 16, 64];

type Props = { viewer: Viewer; info: StreamInfo };

export function Position({ viewer, info }: Props) {
  const { state } = useSession();
  const { pane, following, first } = viewer;
  const end = pane?.end ?? 0;
  const jump = () => {
    pane?.screen.focus();
    viewer.toLatest();
    amend({ offset: undefined, epoch: undefined });
  };
  const later = info.nextOffset - end;
  return (
    <div class="bar">
      <button type="button" disabled={first <= info.firstOffset} onClick={() => viewer.earlier()}>
        Load earlier
      </button>
      {following?.held && (
        <button type="button" onClick={() => viewer.later()}>
          Load later
        </button>
      )}
      <span class="quiet range">
        {end > (pane?.start ?? 0)
          ? `Offsets ${count(Math.min(first, end - 1))} to ${count(end - 1)}`
          : "No output"}
        {following?.held && later > 0 && `, and ${plural(later, "later chunk")}`}
      </span>
      <span class="end" />
      {viewer.isLive && info.status === "open" && state === "connected" && (
        <span class="quiet wide">Following</span>
      )}
      {pane && (!viewer.isLive || viewer.problem) && (
        <button type="button" class="primary" onClick={jump}>
          {info.status === "open" ? "Jump to live" : "Jump to the end"}
        </button>
      )}
    </div>
  );
}

export function Player({ viewer, info }: Props) {
  const { playback, pane } = viewer;
  const dragging = useRef<number | undefined>(undefined);
  if (!playback) return null;
  const change = (changes: { paused?: boolean; speed?: number }) => {
    Object.assign(playback, changes);
    viewer.onChange();
  };
  const toggle = () => (playback.finished ? viewer.play() : change({ paused: !playback.paused }));
  return (
    <div class="bar player">
      <button type="button" class="primary" onClick={toggle}>
        {playback.finished ? "Again" : playback.paused ? "Play" : "Pause"}
      </button>
      <input
        type="range"
        aria-label="Offset"
        min={info.firstOffset}
        max={info.nextOffset}
        value={dragging.current ?? Math.max(pane === playback.pane ? pane.end : 0, playback.from)}
        onInput={({ currentTarget }) => {
          dragging.current = currentTarget.valueAsNumber;
        }}
        onChange={({ currentTarget }) => {
          dragging.current = undefined;
          void viewer.play(currentTarget.valueAsNumber, playback.paused);
        }}
      />
      <time class="quiet">{playback.time && moment(Math.min(playback.time, info.updatedAt))}</time>
      <Choice
        label="Speed"
        options={SPEEDS.map((speed) => [speed, `${speed}×`] as const)}
        value={playback.speed}
        onChange={(speed) => change({ speed })}
      />
      <button type="button" onClick={() => viewer.show({})}>
        Close
      </button>
    </div>
  );
}

export function InputLine({ viewer, info }: Props) {
  const { relay } = useSession();
  const action = useAction();
  const field = useRef<HTMLInputElement>(null);
  const toggle = useRef<HTMLButtonElement>(null);
  const submit = (event: Event) => {
    event.preventDefault();
    const input = field.current;
    if (!input || action.busy) return;
    const text = input.value;
    viewer.toLatest();
    // It stays in the field until it is stored.
    action.run(async () => {
      await sendText(relay, info, text + (terminalSize(info) ? "\r" : "\n"));
      if (input.value.startsWith(text)) input.value = input.value.slice(text.length);
    });
  };
  const leave = () => {
    viewer.keyboard = undefined;
    toggle.current?.focus();
  };
  const type = () => {
    viewer.toLatest();
    const send = keySender(relay, info, (error) => {
      viewer.tell(`Some keys may not have arrived. ${messageOf(error)}`);
      leave();
    });
    viewer.keyboard = { send, leave };
  };
  return (
    <>
      <Problem text={action.problem} />
      <form class="bar" onSubmit={submit}>
        <input ref={field} aria-label="Input" placeholder="Send a line" autocomplete="off" />
        <button type="submit">Send</button>
        {viewer.view === "terminal" && (
          <button
            type="button"
            ref={toggle}
            aria-pressed={!!viewer.keyboard}
            onClick={viewer.keyboard ? leave : type}
          >
            {viewer.keyboard ? "Typing (Ctrl-] leaves)" : "Type in the terminal"}
          </button>
        )}
      </form>
    </>
  );
}
