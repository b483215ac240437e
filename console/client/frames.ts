const HEADER = 13;
/** The magic number, the version, the control lane and the relay family. */
const START = [0x4e, 0x41, 1, 0, 7];
const encoder = new TextEncoder();
const decoder = new TextDecoder();

// biome-ignore lint/suspicious/noExplicitAny: its fields depend on its op, and the server is trusted
export type Message = Record<string, any>;

export function encode(message: Message): Uint8Array<ArrayBuffer> {
  const payload = encoder.encode(JSON.stringify(message));
  const frame = new Uint8Array(HEADER + payload.length);
  frame.set(START);
  new DataView(frame.buffer).setUint32(HEADER - 4, payload.length);
  frame.set(payload, HEADER);
  return frame;
}

export function decode(frame: ArrayBuffer): Message {
  return JSON.parse(decoder.decode(new Uint8Array(frame, HEADER)));
}
