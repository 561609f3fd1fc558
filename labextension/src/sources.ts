// A cell or a file, as something to show and to edit.

import type { CodeEditor } from "@jupyterlab/codeeditor";

type Text = CodeEditor.IModel["sharedModel"];

export interface Source {
  name: string;
  text: Text;
  reveal(line: number): Promise<void>;
  /** Makes the change, and says so. */
  edit(change: Change): Promise<string>;
}

/** Whole lines, from `line` on, and those that take their place. */
export interface Change {
  line: number;
  before: string[];
  after: string[];
}

/** One step in the editor's history, not merged with what was typed just before or after. */
export function replace(text: Text, { line, before, after }: Change): void {
  const above = text.getSource().split("\n", line - 1);
  const start = above.reduce((length, other) => length + other.length + 1, 0);
  const { undoManager } = text as { undoManager?: { stopCapturing(): void } | null };
  undoManager?.stopCapturing();
  text.updateSource(start, start + before.join("\n").length, after.join("\n"));
  undoManager?.stopCapturing();
}

export function select(editor: CodeEditor.IEditor, lineNumber: number): void {
  const line = Math.min(Math.max(Math.floor(lineNumber), 1), editor.lineCount) - 1;
  const start = { line, column: Math.max(editor.getLine(line)?.search(/\S/) ?? 0, 0) };
  editor.focus();
  editor.setCursorPosition(start);
  editor.revealPosition(start);
}
