// The published suite, unmodified. Its subscription tests stay off: Trilane has no subscription
// API, and one of them gives the server an address outside this host.
import { runConformanceTests } from "@durable-streams/server-conformance-tests";

runConformanceTests({ baseUrl: process.env.SERVER_URL });
