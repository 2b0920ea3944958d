// Makes a .vsix with the cudap program in it. Usage: npm run package -- CUDAP OUT.vsix
import console from "node:console";
import { chmodSync, cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { createVSIX } from "@vscode/vsce";
import "./build.mjs";

// npm runs its scripts in the package's folder, and says in INIT_CWD where it was called from.
const [binary, output] = process.argv.slice(2).map((path) => resolve(process.env.INIT_CWD ?? "", path));
if (!output) {
  console.error("Usage: npm run package -- CUDAP OUT.vsix");
  process.exit(2);
}

const root = join(import.meta.dirname, "..");
const files = {
  "bin/cudap": binary,
  "dist/extension.js": "dist/extension.js",
  "dist/webview.js": "dist/webview.js",
  "media/view.css": "media/view.css",
  "README.md": "README.md",
  "LICENSE.txt": "../../LICENSE",
};
const stage = mkdtempSync(join(tmpdir(), "cudap-vsix-"));
try {
  for (const [name, source] of Object.entries(files)) cpSync(resolve(root, source), join(stage, name), { dereference: true });
  chmodSync(join(stage, "bin/cudap"), 0o755);
  const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const shipped = { ...manifest, scripts: undefined, devDependencies: undefined, files: Object.keys(files) };
  writeFileSync(join(stage, "package.json"), JSON.stringify(shipped, null, 2));
  await createVSIX({ cwd: stage, packagePath: output, dependencies: false, allowMissingRepository: true });
} finally {
  rmSync(stage, { recursive: true });
}
