// The connection, as every page gets it.
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Identity, Relay, Right, State } from "../client/trilane";

export interface Session {
  relay: Relay;
  token: string;
  identity: Identity;
  state: State;
}

export const SessionContext = createContext<Session>(undefined as never);

export const useSession = () => useContext(SessionContext);

/** Only decides what is offered. The server decides what is allowed. */
export function may({ rights, prefixes }: Identity, right: Right, name?: string): boolean {
  const covered = name === undefined || prefixes.some((prefix) => name.startsWith(prefix));
  return covered && (rights.includes("admin") || (rights.includes(right) && name?.[0] !== "$"));
}

export const mayMeasure = (identity: Identity) =>
  may(identity, "admin", "") || (may(identity, "read") && identity.prefixes.includes("$metrics"));
