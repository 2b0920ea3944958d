// Where cudap and nvcc are on this machine.
import { accessSync, chmodSync, constants, existsSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { expandHome } from "./command";

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

function onPath(name: string, ...more: string[]): string | undefined {
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...more].filter((folder) => isAbsolute(folder));
  return folders.map((folder) => join(folder, name)).find(isExecutable);
}

export function findCudap(setting: string, bundled: string): string {
  if (setting) return expandHome(setting);
  if (process.arch === "x64" && existsSync(bundled)) {
    // Copying an extension from one machine to another can lose its modes.
    if (!isExecutable(bundled)) chmodSync(bundled, 0o755);
    return bundled;
  }
  const found = onPath("cudap");
  if (!found) throw new Error("There is no cudap on the PATH. Name one in the setting `cudap.path`, or use the launch key `ssh`.");
  return found;
}

export const findNvcc = (setting: string): string | undefined => (setting ? expandHome(setting) : onPath("nvcc", "/usr/local/cuda/bin"));
