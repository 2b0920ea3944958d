// Moving about a grid with the keyboard.

/** Where a key leads from `index`, or nothing if it is not a key that moves. */
export function stepped(key: string, index: number, count: number, columns: number): number | undefined {
  const page = Math.max(8 * columns, Math.floor(count / columns / 16) * columns);
  const within = (next: number) => (next >= 0 && next < count ? next : index);
  const steps: Record<string, number> = {
    ArrowLeft: within(index - 1),
    ArrowRight: within(index + 1),
    ArrowUp: within(index - columns),
    ArrowDown: within(index + columns),
    PageUp: Math.max(index - page, index % columns),
    PageDown: Math.min(index + page, count - 1),
    Home: 0,
    End: count - 1,
  };
  return steps[key];
}

export const isPlain = (event: KeyboardEvent): boolean => !(event.ctrlKey || event.metaKey || event.altKey);
