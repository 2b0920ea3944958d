// Where a line is after an edit.

interface Position {
  line: number;
  character: number;
}

export interface Edit {
  range: { start: Position; end: Position };
  text: string;
}

/** Lines are from 0. There is no answer for a line that the edit touches. */
export function lineAfter(line: number, { range: { start, end }, text }: Edit): number | undefined {
  if (start.line > line) return line;
  const leavesStart = end.line === line && end.character === 0 && (text ? text.endsWith("\n") : start.character === 0);
  return end.line < line || leavesStart ? line + text.split("\n").length - 1 - (end.line - start.line) : undefined;
}
