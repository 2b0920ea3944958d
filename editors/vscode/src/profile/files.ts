// The files of one profile.
import { readFile } from "node:fs/promises";
import type { Summary } from "./summary";

export interface Profile {
  html: string;
  summary: Summary;
}

/** The options that have cudap write a page and a summary, at `stem` with their endings. */
export const outputOptions = (stem: string): string[] => ["--html", `${stem}.html`, "--report", `${stem}.json`];

export async function readProfile(stem: string): Promise<Profile> {
  return { html: await readFile(`${stem}.html`, "utf8"), summary: JSON.parse(await readFile(`${stem}.json`, "utf8")) as Summary };
}
