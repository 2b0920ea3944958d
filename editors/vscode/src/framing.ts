// DAP's framing.
import type { Message } from "./protocol";

export function frame(message: object): string {
  const json = JSON.stringify(message);
  return `Content-Length: ${Buffer.byteLength(json)}\r\n\r\n${json}`;
}

const LONGEST_HEADER = 64;

/** Cuts a stream into messages. What comes before a header, such as a login script's greeting, is skipped. */
export class Reader {
  private chunks: Buffer[] = [];
  private size = 0;
  private length: number | undefined;

  *push(chunk: Buffer): Generator<Message> {
    this.chunks.push(chunk);
    this.size += chunk.length;
    while (this.size >= (this.length ?? 1)) {
      const held = Buffer.concat(this.chunks);
      if (this.length === undefined) {
        const header = /Content-Length: (\d+)\r\n\r\n/.exec(held.toString("latin1"));
        if (!header) return this.keep(held.subarray(-LONGEST_HEADER));
        this.length = Number(header[1]);
        this.keep(held.subarray(header.index + header[0].length));
      } else {
        const body = held.toString("utf8", 0, this.length);
        this.keep(held.subarray(this.length));
        this.length = undefined;
        yield JSON.parse(body) as Message;
      }
    }
  }

  private keep(rest: Buffer): void {
    this.chunks = [rest];
    this.size = rest.length;
  }
}
