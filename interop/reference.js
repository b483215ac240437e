// The reference server, file-backed and otherwise with its defaults: node reference.js PORT FOLDER
import { DurableStreamTestServer } from "@durable-streams/server";

const [port, dataDir] = process.argv.slice(2);
const server = new DurableStreamTestServer({ port: Number(port), dataDir });
console.log(`listening on ${await server.start()}`);
