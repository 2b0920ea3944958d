// The recorded profiles, with markup in a kernel's name.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { deflateSync, inflateSync } from "node:zlib";
import { required } from "./browser";

/** It stands for `transpose`, and is as long. */
export const KERNEL_MARKUP = "<img>*a*&";

const pathOf = (name: string): string => `../../fixtures/profiles/${name}.pftrace`;
const varint = (number: number): number[] => (number < 128 ? [number] : [128 | (number & 127), ...varint(number >> 7)]);

/** A message of protobuf, with `change` made to each field. All must be of the kind that has a length. */
function withFields(message: Buffer, change: (field: Buffer) => Buffer): Buffer {
  const parts: Buffer[] = [];
  let at = 0;
  const next = (): number => {
    const byte = message.readUInt8(at++);
    return byte < 128 ? byte : byte - 128 + 128 * next();
  };
  while (at < message.length) {
    const [key, length] = [next(), next()];
    const field = change(message.subarray(at, (at += length)));
    parts.push(Buffer.from([...varint(key), ...varint(field.length)]), field);
  }
  return Buffer.concat(parts);
}

/** A trace is a list of packets, each with one compressed field. */
export function traceWithMarkup(name: string): Buffer {
  const renamed = (packed: Buffer) => deflateSync(Buffer.from(inflateSync(packed).toString("latin1").replaceAll("transpose", KERNEL_MARKUP), "latin1"));
  return withFields(readFileSync(pathOf(name)), (packet) => withFields(packet, renamed));
}

/** The folder that had slow.cu when it was built for the recording. */
export function builtFolder(): string {
  const json = execFileSync(required("CUDAP"), ["profile", "--open", pathOf("banks"), "--json"], { encoding: "utf8" });
  return dirname(/"file": "(.*\/slow\.cu)"/.exec(json)?.[1] ?? "");
}
