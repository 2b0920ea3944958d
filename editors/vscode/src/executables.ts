// The programs in a folder.
import { open, readdir, stat } from "node:fs/promises";
import { join } from "node:path";

const SKIPPED = /^(\..*|node_modules|CMakeFiles|site-packages|__pycache__)$/;
const LIBRARY = /\.(so(\.\d+)*|o|a|cubin|node)$/;
const MOST_ENTRIES = 20_000;

/** When it was built, if it is an ELF program that may be run. */
async function builtAt(path: string): Promise<number | undefined> {
  const { mode, mtimeMs } = await stat(path);
  if (!(mode & 0o111)) return undefined;
  const file = await open(path);
  const { buffer } = await file.read(Buffer.alloc(4), 0, 4, 0).finally(() => file.close());
  return buffer.toString("latin1") === "\x7fELF" ? mtimeMs : undefined;
}

/** The newest comes first. In a very large tree, the deepest folders are left out. */
export async function findExecutables(root: string): Promise<string[]> {
  const found: { path: string; built: number }[] = [];
  const folders = [root];
  let seen = 0;
  for (const folder of folders) {
    if (seen > MOST_ENTRIES) break;
    for (const entry of await readdir(folder, { withFileTypes: true }).catch(() => [])) {
      const path = join(folder, entry.name);
      seen += 1;
      if (entry.isDirectory() && !SKIPPED.test(entry.name)) folders.push(path);
      if (!entry.isFile() || LIBRARY.test(entry.name)) continue;
      const built = await builtAt(path).catch(() => undefined);
      if (built !== undefined) found.push({ path, built });
    }
  }
  return found.sort((a, b) => b.built - a.built).map(({ path }) => path);
}
