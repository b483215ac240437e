// The JavaScript client of trilane.v1. Times are Unix milliseconds, and durations are seconds.

/** Connect, and keep reconnecting until `close` or until the token is refused. */
export function connect(options?: Options): Relay;

/** Turns one stream's chunks into text, in which characters that were cut are whole again. */
export function textDecoder(contentType?: string): (chunk: string) => string;

/** What a chunk of a stream of this content type holds. */
export function formOf(contentType?: string): "text" | "json" | "binary";

export class TrilaneError extends Error {
  constructor(code: string, message: string, details?: Record<string, unknown>);
  /** A code of the protocol, or `unauthorized`, `unreachable` or `closed`. */
  readonly code: string;
  readonly details: Record<string, unknown>;
}

export interface Options {
  /** The relay's address, with any path prefix. By default, where this module came from. */
  url?: string | URL;
  /** A function is called for each connection, so that a token that ends can be replaced. */
  token?: string | (() => string | Promise<string>);
  /** How long a request waits for its reply, through any reconnects. 30 by default. */
  retryFor?: number;
  onState?: (state: State, error?: TrilaneError) => void;
}

export type State = "connecting" | "connected" | "reconnecting" | "closed";

export interface Relay {
  readonly state: State;
  /** What the token allows, once connected. */
  readonly identity: Identity | undefined;
  /** The server's time. */
  now(): number;
  /** More is asked for only as the loop comes back, so await your rendering in it. */
  subscribe(stream: string, options?: SubscribeOptions): Feed<StreamEvent>;
  /** All the streams under a prefix, or `only` one, and then each change of status or attempt. */
  watch(which?: { prefix?: string; only?: string }): Feed<Changes<StreamInfo | Absent>>;
  /** The pending decisions, and then each that is asked or settled. */
  decisions(prefix?: string): Feed<Changes<Decision>>;
  /**
   * Text, or a terminal's rows and columns, for the producer. Stored once, and in order.
   * If one fails, so do those that were waiting behind it.
   */
  send(stream: string, input: string | [number, number], attempt?: Attempt): Promise<void>;
  cancel(stream: string, attempt?: Attempt): Promise<void>;
  /** If it is settled already, the error is a `conflict` with the decision as `outcome`. */
  answer(decision: string, choice: string, note?: string): Promise<Decision>;
  /** It is sent again after a reconnect. */
  request<Op extends keyof Requests>(op: Op, fields: Requests[Op][0]): Promise<Requests[Op][1]>;
  close(): void;
}

/** For one `for await` loop. Leaving the loop closes it, and `close` ends the loop. */
export interface Feed<T> extends AsyncIterable<T> {
  close(): void;
}

export interface SubscribeOptions {
  from?: number;
  /** Start this many chunks before the head. */
  last?: number;
  /** The epoch that `from` belongs to. */
  epoch?: number;
  /** Whether to stay after an ending, for a retry. */
  follow?: boolean;
  lane?: "bulk" | "interactive";
}

export type StreamEvent =
  /** First, after each reconnect, and when the stream is created or replaced. */
  | {
      type: "subscribed";
      offset: number;
      nextOffset: number;
      epoch: number | null;
      /** Of the chunk before `offset`. */
      incarnation?: number;
      resumed: boolean;
    }
  /** `chunks` are as stored. `texts` has each one's whole characters: a cut one is in the last. */
  | { type: "chunks"; offset: number; chunks: string[]; texts: string[] }
  | { type: "started"; offset: number; incarnation: number }
  | { type: "erased"; offset: number; count: number }
  /** Delivery goes on at `offset` in place of `wanted`. If `replaced`, in another history. */
  | { type: "gap"; wanted: number; offset: number; replaced: boolean }
  | { type: "ended"; nextOffset: number; status: Status; exitCode?: number };

/** The pages from `first` to `last` hold all that there is, also after a reconnect. */
export interface Changes<T> {
  entries: T[];
  first?: boolean;
  last?: boolean;
}

/** Without it, steering reaches the attempt that is under way. */
export interface Attempt {
  epoch?: number;
  incarnation?: number | null;
}

export type Status = "open" | "completed" | "failed" | "cancelled" | "abandoned";
export type Right = "read" | "produce" | "steer" | "ask" | "answer" | "submit" | "admin";

export interface Identity {
  subject: string;
  prefixes: string[];
  rights: Right[];
  /** The one stream that a shared link can read. */
  only: string | null;
  expiresAt: number | null;
  now: number;
}

export interface Absent {
  stream: string;
  status: "absent";
}

export interface StreamInfo {
  stream: string;
  status: Status;
  exitCode?: number;
  epoch: number;
  firstOffset: number;
  nextOffset: number;
  incarnation: number | null;
  attemptOffset: number;
  input: boolean;
  lifecycle: "long-lived" | "ephemeral";
  contentType: string;
  meta: Record<string, unknown>;
  createdAt: number;
  updatedAt: number;
  closed: boolean;
  /** It rises whenever chunks are erased. */
  erasures: number;
  expiresAt: number | null;
  forkedFrom: string | null;
  forkOffset: number | null;
}

export interface Agent {
  instance: string;
  identity: string;
  address: string;
  connected: boolean;
  registeredAt: number;
  lastSeen: number;
  chunks: number;
  capability: Record<string, unknown>;
  streams: string[];
}

export interface Viewer {
  stream: string;
  identity: string;
  address: string;
  lane: string;
  offset: number;
  lag: number;
}

export interface Decision {
  decision: string;
  /** One that is `absent` was deleted, and has no other field. */
  status: "pending" | "answered" | "defaulted" | "expired" | "cancelled" | "absent";
  title: string;
  subject: string | null;
  choices: string[];
  default: string | null;
  deadline: number | null;
  askedAt: number;
  askedBy: string;
  choice?: string | null;
  decidedAt?: number;
  decidedBy?: string;
  note?: string | null;
}

export interface Run {
  run: string;
  status: string;
  total: number;
  counts: Record<string, number>;
  submittedAt: number;
  submittedBy: string;
  endedAt: number | null;
}

export interface Task {
  task: string;
  status: string;
  last: {
    attempt: number;
    holder: string | null;
    exitCode: number | null;
    error: string | null;
    startedAt: number;
    endedAt: number | null;
  } | null;
  undo?: string;
  definition?: { command?: string[]; after?: string[]; afterAny?: string[] };
}

export interface ChunksRead {
  offset: number;
  chunks?: string[];
  erased?: number;
  /** Each is an offset, with the time or the incarnation that begins there. */
  times: [number, number][];
  attempts: [number, number][];
}

type Listing = { prefix?: string; after?: string; limit?: number };
type Page<Entries, After = string> = Entries & { more: boolean; after?: After };

/** By `op`, the fields and the reply. Each of these is safe to send twice. */
export interface Requests {
  describe: [{ stream: string }, StreamInfo];
  list: [Listing & { status?: Status; meta?: object }, Page<{ streams: StreamInfo[] }>];
  search: [
    { text?: string; status?: Status; after?: number; limit?: number },
    Page<{ streams: StreamInfo[] }, number>,
  ];
  "find-offset": [
    { stream: string; bytes: number; before?: number },
    { offset: number; nextOffset: number },
  ];
  "read-chunks": [{ stream: string; offset: number; epoch?: number }, ChunksRead];
  checkpoint: [{ stream: string; cursor: string; offset: number; epoch: number }, unknown];
  "get-cursor": [{ stream: string; cursor: string }, { offset: number; epoch: number | null }];
  share: [{ stream: string; ttl?: number }, { token: string; expiresAt: number }];
  "list-agents": [Listing, Page<{ agents: Agent[] }>];
  "list-viewers": [Listing & { slowest?: boolean }, Page<{ viewers: Viewer[] }>];
  "get-decision": [{ decision: string }, Decision];
  "list-runs": [Listing, Page<{ runs: Run[] }>];
  "get-run": [{ run: string }, Run];
  "steer-run": [{ run: string; do: "pause" | "resume" | "cancel" }, Run];
  "list-tasks": [Listing & { run: string; definitions?: boolean }, Page<{ tasks: Task[] }>];
}
