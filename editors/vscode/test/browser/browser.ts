// Chromium, kept off the network, and waiting for what it shows.
import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";

/** Only a failure takes this long. */
export const PATIENCE_MS = 60_000;

export function required(name: string): string {
  const value = process.env[name];
  assert(value, `Set ${name}, or run scripts/test-vscode.`);
  return value;
}

export function startBrowser(): Promise<Browser> {
  return chromium.launch({
    executablePath: required("CHROMIUM"),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
}

export async function screenshot(page: Page, name: string): Promise<void> {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name.replace(/\W+/g, "-")}.png`) });
}

/** Repeats a check until it holds, and otherwise fails with its last error. */
export async function eventually(check: () => unknown): Promise<void> {
  const end = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      await check();
      return;
    } catch (error) {
      if (Date.now() > end) throw error;
      await setTimeout(100);
    }
  }
}

/** Waits until the text of all that `where` matches, a line for each, fits the pattern. */
export function shows(where: Locator, pattern: RegExp): Promise<void> {
  return eventually(async () => assert.match((await where.allTextContents()).join("\n").replaceAll("\u00a0", " "), pattern));
}
