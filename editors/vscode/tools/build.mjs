// Bundles the extension and its webview into dist/.
import { join } from "node:path";
import { build } from "esbuild";

const common = { absWorkingDir: join(import.meta.dirname, ".."), bundle: true, target: "es2022" };
await Promise.all([
  build({ ...common, entryPoints: ["src/extension.ts"], outfile: "dist/extension.js", platform: "node", external: ["vscode"] }),
  build({ ...common, entryPoints: ["src/webview/main.ts"], outfile: "dist/webview.js" }),
]);
