import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "./format";
import { useSession } from "./session";

const POLL_MS = 1000;
/** An answer that took long is asked for less often, so an open page costs the server little. */
const REST_FACTOR = 15;
const LONGEST_REST_MS = 10_000;
const SAMPLES = 30;

/** It does not come while the tab is hidden. */
export const nextFrame = () => new Promise<number>(requestAnimationFrame);

export interface Polled<T> {
  value?: T;
  /** When it came, by `performance.now`. */
  at: number;
  problem?: string;
  /** Whether it is still the answer to the question before. */
  stale?: boolean;
  refresh(): void;
}

/** For what changes with every chunk, and so has no watch. It rests while the tab is hidden. */
export function usePoll<T>(
  read: (stopped: AbortSignal) => Promise<T>,
  key: unknown,
  { cheap = false } = {},
): Polled<T> {
  const { state } = useSession();
  const [round, setRound] = useState(0);
  const [got, setGot] = useState<{ key?: unknown; value?: T; at: number; problem?: string }>({
    at: 0,
  });
  useEffect(() => {
    const stopping = new AbortController();
    const poll = async ({ signal } = stopping) => {
      while (!signal.aborted) {
        const began = performance.now();
        const found = await read(signal).then(
          (value) => ({ value }),
          (error) => ({ problem: messageOf(error) }),
        );
        if (signal.aborted) return;
        const at = performance.now();
        setGot({ key, at, ...found });
        const rest = Math.min(Math.max(POLL_MS, REST_FACTOR * (at - began)), LONGEST_REST_MS);
        await new Promise((resolve) => setTimeout(resolve, cheap ? POLL_MS : rest));
        await nextFrame();
      }
    };
    if (state === "connected") void poll();
    return () => stopping.abort();
  }, [key, round, state]);
  return { ...got, stale: got.key !== key, refresh: () => setRound((last) => last + 1) };
}

/** The server's time, anew each second. */
export function useNow(): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || tick(performance.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return useSession().relay.now();
}

/** Of counters that were read at a time: by name, their latest rates per second. */
export function useRates(counters: [string, number][], at: number): Map<string, number[]> {
  const last = useRef({ at, values: new Map(counters), rates: new Map<string, number[]>() });
  const before = last.current;
  if (at - before.at > POLL_MS / 2 || !before.values.size) {
    const rates = new Map<string, number[]>();
    for (const [name, value] of counters) {
      const earlier = before.values.get(name);
      if (earlier === undefined || value < earlier) continue;
      const rate = (1000 * (value - earlier)) / (at - before.at);
      rates.set(name, [...(before.rates.get(name) ?? []).slice(1 - SAMPLES), rate]);
    }
    last.current = { at, values: new Map(counters), rates };
  }
  return last.current.rates;
}

/** For a button: runs some work, and tells while it is under way and how it failed. */
export function useAction() {
  const [state, setState] = useState<{ busy?: boolean; problem?: string }>({});
  const run = (work: () => Promise<unknown>) => {
    setState({ busy: true });
    work().then(
      () => setState({}),
      (error) => setState({ problem: messageOf(error) }),
    );
  };
  return { ...state, run };
}
