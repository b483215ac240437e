// Taking a stream elsewhere: a link to a place in it, a link for others, or a file.
import { useState } from "preact/hooks";
import { formOf } from "../../client";
import type { StreamInfo } from "../../client/trilane";
import { moment } from "../format";
import { useAction } from "../hooks";
import { Problem } from "../parts";
import { absolute, currentRoute, href } from "../route";
import { useSession } from "../session";
import type { Viewer } from "./viewer";

const HOUR = 3600;
const TERMS = { "1 hour": HOUR, "1 day": 24 * HOUR, "30 days": 720 * HOUR };
const SUFFIXES = { text: "txt", json: "json", binary: "bin" };

export function Share({ info, viewer }: { info: StreamInfo; viewer?: Viewer }) {
  const { relay, identity, token } = useSession();
  const { stream, epoch } = info;
  const action = useAction();
  const [made, setMade] = useState<{ link: string; about: string }>();
  const offer = async (link: string, about: string) => {
    setMade({ link, about });
    // There is no clipboard over plain HTTP, nor always leave to use it.
    await navigator.clipboard?.writeText(link).then(
      () => setMade({ link, about: `Copied. ${about}` }),
      () => {},
    );
  };
  const place = () => {
    const offset = viewer?.offset ?? info.firstOffset;
    const view = currentRoute().query.get("view") ?? undefined;
    const query = { view, offset, epoch, token: identity.only ? token : undefined };
    const whom = identity.only ? "anybody who has it" : "those who are signed in";
    return offer(
      absolute(href("streams", stream, query)),
      `It opens offset ${offset} for ${whom}.`,
    );
  };
  const share = async (ttl: number) => {
    const { token, expiresAt } = await relay.request("share", { stream, ttl });
    const about = `Anybody who has it can read this stream until ${moment(expiresAt)}.`;
    await offer(absolute(href("streams", stream, { token })), about);
  };
  return (
    <details class="menu" onToggle={() => setMade(undefined)}>
      <summary>Share</summary>
      <div>
        <button type="button" onClick={() => action.run(place)}>
          Link to this place
        </button>
        {!identity.only && stream[0] !== "$" && (
          <fieldset class="buttons">
            <legend>A read-only link, for</legend>
            {Object.entries(TERMS).map(([term, ttl]) => (
              <button type="button" key={term} onClick={() => action.run(() => share(ttl))}>
                {term}
              </button>
            ))}
          </fieldset>
        )}
        {made && (
          <>
            <input
              readOnly
              aria-label="Link"
              value={made.link}
              onFocus={(event) => event.currentTarget.select()}
            />
            <output class="quiet">{made.about}</output>
          </>
        )}
        <Problem text={action.problem} />
      </div>
    </details>
  );
}

/** The browser remembers a download's address, so that has a token for this stream alone. */
export function Download({
  info,
  run,
}: {
  info: StreamInfo;
  run(work: () => Promise<void>): void;
}) {
  const { relay, identity, token } = useSession();
  const { stream, contentType } = info;
  const download = async () => {
    if (/^(\$|\.\.?$|__ds(\/|$))/.test(stream))
      throw new Error("use `trilane export` for this name");
    const narrow = identity.only ? { token } : await relay.request("share", { stream, ttl: HOUR });
    const link = document.createElement("a");
    link.href = `v1/stream/${encodeURIComponent(stream)}?token=${narrow.token}`;
    link.download = `${stream}.${SUFFIXES[formOf(contentType)]}`;
    link.click();
  };
  return (
    <button type="button" onClick={() => run(download)}>
      Download
    </button>
  );
}
