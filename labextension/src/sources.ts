// A cell or a file, as something to show and to edit.

import type { CodeEditor } from "@jupyterlab/codeeditor";

type Text = CodeEditor.IModel["sharedModel"];

export interface Source {
  name: string;
  text: Text;
  reveal(line: number): Promise<void>;
  /** Replaces a stretch of the text, and says so. */
  edit(start: number, end: number, replacement: string): Promise<string>;
}

/** One step in the editor's history, not merged with what was typed just before or after. */
export function replace(text: Text, start: number, end: number, replacement: string): void {
  const { undoManager } = text as { undoManager?: { stopCapturing(): void } | null };
  undoManager?.stopCapturing();
  text.updateSource(start, end, replacement);
  undoManager?.stopCapturing();
}

export function select(editor: CodeEditor.IEditor, lineNumber: number): void {
  const line = Math.min(Math.max(Math.floor(lineNumber), 1), editor.lineCount) - 1;
  const start = { line, column: Math.max(editor.getLine(line)?.search(/\S/) ?? 0, 0) };
  editor.focus();
  editor.setCursorPosition(start);
  editor.revealPosition(start);
}
