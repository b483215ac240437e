// The decisions that are pending, followed for as long as the console is open.
import { useEffect, useState } from "preact/hooks";
import type { Decision } from "../client/trilane";
import { messageOf } from "./format";
import { may, useSession } from "./session";

const REST_MS = 100;

export interface Pending {
  /** Undefined until the first page has come. */
  decisions?: Decision[];
  count: number;
  problem?: string;
}

export function usePending(): Pending {
  const { relay, identity } = useSession();
  const [pending, setPending] = useState<Pending>({ count: 0 });
  useEffect(() => {
    if (identity.only || !(may(identity, "read") || may(identity, "answer"))) return;
    const feed = relay.decisions();
    const follow = async () => {
      const known = new Map<string, Decision>();
      let listing = false;
      for await (const { entries, first, last } of feed) {
        if (first) known.clear();
        listing = (listing || !!first) && !last;
        for (const entry of entries) {
          if (entry.status === "pending") known.set(entry.decision, entry);
          else known.delete(entry.decision);
        }
        if (listing) continue;
        setPending({ decisions: [...known.values()], count: known.size });
        await new Promise((resolve) => setTimeout(resolve, REST_MS));
      }
    };
    follow().catch((error) => setPending({ count: 0, problem: messageOf(error) }));
    return () => feed.close();
  }, [relay]);
  return pending;
}
