// Finds the cell or file that a report names.

import type { Cell, ICodeCellModel } from "@jupyterlab/cells";
import type { CodeEditor } from "@jupyterlab/codeeditor";
import { PageConfig, PathExt } from "@jupyterlab/coreutils";
import type { IDocumentWidget } from "@jupyterlab/docregistry";
import type { FileEditor } from "@jupyterlab/fileeditor";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { Origin } from "./actions";

type Text = CodeEditor.IModel["sharedModel"];

export interface Source {
  text: Text;
  reveal(line: number): Promise<void>;
  /** Replaces a stretch of the text, and says what the user has to do for the change to take effect. */
  edit(start: number, end: number, replacement: string): Promise<string>;
}

/** At least one. There can be more, since cells keep their numbers when the kernel restarts. */
export async function findSources(file: string, origin: Origin): Promise<Source[]> {
  const number = /^In\[(\d+)\]$/.exec(file)?.[1];
  if (number === undefined) return [await fileSource(file, origin)];
  const { panel, cell: own, title } = origin;
  const model = (cell: Cell) => cell.model as ICodeCellModel;
  const numbered = panel.content.widgets.filter((cell) => model(cell).executionCount === Number(number));
  // A running cell has no number yet.
  const isOwn = numbered.includes(own) || (file === title && model(own).executionState === "running");
  if (!isOwn && numbered.length === 0) {
    throw new Error(`No cell is numbered [${number}] any more: it was run again or deleted. Profile the cell again.`);
  }
  return (isOwn ? [own] : numbered).map((cell) => cellSource(cell, panel));
}

function cellSource(cell: Cell, { content: notebook }: NotebookPanel): Source {
  return {
    text: cell.model.sharedModel,
    async reveal(line) {
      notebook.deselectAll();
      notebook.activeCellIndex = notebook.widgets.indexOf(cell);
      cell.inputHidden = false;
      await notebook.scrollToCell(cell);
      await cell.ready;
      notebook.mode = "edit";
      if (cell.editor) select(cell.editor, line);
    },
    async edit(start, end, replacement) {
      if (cell.readOnly || cell.model.getMetadata("editable") === false) {
        throw new Error("Not applied: that cell is read-only.");
      }
      replace(cell.model.sharedModel, start, end, replacement);
      return "Applied. Run that cell again for it to take effect.";
    },
  };
}

async function fileSource(file: string, origin: Origin): Promise<Source> {
  const { context, content } = await openEditor(file, origin);
  const { editor } = content as FileEditor;
  return {
    text: editor.model.sharedModel,
    async reveal(line) {
      select(editor, line);
    },
    async edit(start, end, replacement) {
      if (context.contentsModel?.writable === false) throw new Error(`Not applied: ${file} is read-only.`);
      const hadChanges = context.model.dirty;
      replace(editor.model.sharedModel, start, end, replacement);
      if (hadChanges) return `Applied. ${file} has other unsaved changes: save it, then restart the kernel.`;
      await context.save();
      return `Applied and saved. Restart the kernel or reload ${file} for it to take effect.`;
    },
  };
}

async function openEditor(file: string, { panel, documents, shell }: Origin): Promise<IDocumentWidget> {
  const path = serverPath(file, panel);
  const onDisk = await documents?.services.contents.get(path, { content: false }).catch(() => null);
  if (!documents || onDisk?.type !== "file") throw new Error(`${file} was not found beside this notebook.`);
  // Notebook 7 would open another browser tab, out of reach. With this `ref` it leaves the editor for us to place.
  const options = PageConfig.getOption("notebookPage") ? { ref: "_noref" } : { mode: "split-right" as const };
  const opened = documents.openOrReveal(path, "Editor", undefined, options);
  if (!opened) throw new Error(`${file} could not be opened.`);
  if (!opened.isAttached) dockInNotebook7(opened, shell);
  shell.activateById(opened.id);
  const { context } = opened;
  await context.ready;
  // The undo history is emptied later still, just before the document's idle session is ready.
  await Promise.race([context.sessionContext.ready, new Promise((resolve) => setTimeout(resolve, 10_000))]);
  // An editor that was already open does not notice other programs' changes.
  if (!context.model.dirty && context.contentsModel?.last_modified !== onDisk.last_modified) await context.revert();
  return opened;
}

function dockInNotebook7(document: IDocumentWidget, shell: Origin["shell"]): void {
  shell.add(document, "down");
  if (!document.isAttached) shell.add(document, "right"); // early versions have no bottom area
  // Notebook 7 gives these keys to the notebook, wherever the focus is.
  const { editor } = document.content as FileEditor;
  editor.host.querySelector(".cm-editor")?.setAttribute("data-lm-suppress-shortcuts", "true");
  document.node.addEventListener("keydown", (event) => {
    const key = event.ctrlKey || event.metaKey ? event.key.toLowerCase() : "";
    if (key === "s") void document.context.save();
    else if (key === "y" || (key === "z" && event.shiftKey)) editor.redo();
    else if (key === "z") editor.undo();
    else return;
    event.preventDefault();
  });
}

/** A report's paths are relative to the kernel's working folder, which is the notebook's unless the user moved it. */
function serverPath(file: string, panel: NotebookPanel): string {
  const path = file.replaceAll("\\", "/");
  if (!/\.(py|pyw|ipy)$/.test(path) || path.split("/").includes("..")) {
    throw new Error(`${file} is not a Python file that can be opened from here.`);
  }
  if (!/^\/|:/.test(path)) return PathExt.join(PathExt.dirname(panel.context.path), path);
  const root = `${PageConfig.getOption("serverRoot").replaceAll("\\", "/").replace(/\/$/, "")}/`;
  if (root === "/" || !path.startsWith(root)) throw new Error(`${file} is outside the folder that Jupyter serves.`);
  return path.slice(root.length);
}

/** One step in the editor's history, not merged with what was typed just before or after. */
export function replace(text: Text, start: number, end: number, replacement: string): void {
  const { undoManager } = text as { undoManager?: { stopCapturing(): void } | null };
  undoManager?.stopCapturing();
  text.updateSource(start, end, replacement);
  undoManager?.stopCapturing();
}

function select(editor: CodeEditor.IEditor, lineNumber: number): void {
  const line = Math.min(Math.max(Math.floor(lineNumber), 1), editor.lineCount) - 1;
  const start = { line, column: Math.max(editor.getLine(line)?.search(/\S/) ?? 0, 0) };
  editor.focus();
  editor.setCursorPosition(start);
  editor.revealPosition(start);
}
