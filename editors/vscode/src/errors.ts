export function reason(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Why a program did not start. */
export function notStarted(program: string, error: NodeJS.ErrnoException): string {
  return `${program} could not be started: ${error.code === "ENOENT" ? "there is no such program" : error.message}.`;
}
