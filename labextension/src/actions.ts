// What the view's buttons do. Each refuses by throwing a sentence that the view shows.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { Cell, ICodeCellModel } from "@jupyterlab/cells";
import type { IDocumentManager } from "@jupyterlab/docmanager";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

import type { Fix, Place } from "../../jupyter_memlens/_views/js/report.js";
import { printable, wholeLines } from "../../jupyter_memlens/_views/js/format.js";
import { findSources, type Source } from "./sources";

export interface Workspace {
  shell: JupyterFrontEnd.IShell;
  notebooks: INotebookTracker | null;
  documents: IDocumentManager | null;
}

/** Where a report is shown. */
export interface Origin extends Workspace {
  panel: NotebookPanel;
  cell: Cell;
  title: unknown;
}

export async function stop({ panel, cell }: Origin): Promise<void> {
  const kernel = panel.sessionContext.session?.kernel;
  // A notebook saved in mid-run still shows the button, and the kernel may be at other work by now.
  if (!kernel || (cell.model as ICodeCellModel).executionState === "idle") {
    throw new Error("This page no longer follows the run. If the kernel is still busy, interrupt it from the toolbar.");
  }
  await kernel.interrupt();
}

export async function jump(place: Place, origin: Origin): Promise<void> {
  const sources = await findSources(place.file, origin);
  const expected = place.source.trim().split("\n")[0];
  const unchanged = sources.find((source) => linesOf(source)[place.line - 1]?.trim().startsWith(expected));
  await (unchanged ?? sources[0]).reveal(place.line);
  if (!unchanged) throw new Error(`Line ${place.line} of ${place.file} has changed since this report.`);
}

export async function applyFix(fix: Fix, origin: Origin): Promise<string> {
  const [before, after] = [wholeLines(fix.old), wholeLines(fix.new)];
  if (!fix.old.trim() || printable(fix.old + fix.new) !== fix.old + fix.new) {
    throw new Error("Not applied: this fix names no text to replace, or has invisible characters in it.");
  }
  const source = theOneWith(before, after, fix, await findSources(fix.file, origin));
  const lines = source.text.getSource().split("\n");
  const start = lines.slice(0, fix.line - 1).reduce((length, line) => length + line.length + 1, 0);
  const remark = await source.edit(start, start + before.join("\n").length, after.join("\n"));
  await source.reveal(fix.line);
  return remark;
}

const linesOf = (source: Source) => source.text.getSource().split("\n");

function theOneWith(before: string[], after: string[], { file, line }: Fix, sources: Source[]): Source {
  const having = (lines: string[]) =>
    sources.filter((source) => {
      const present = linesOf(source);
      return lines.length > 0 && lines.every((text, index) => present[line - 1 + index] === text);
    });
  const matches = having(before);
  // A fix that adds lines leaves the old ones in place.
  if (having(after).length > 0 && (matches.length === 0 || after.length > before.length)) {
    throw new Error("This fix is already applied.");
  }
  if (matches.length === 0) {
    throw new Error(`Not applied: line ${line} of ${file} has changed since this report. Profile the cell again.`);
  }
  if (matches.length > 1) throw new Error(`Not applied: several cells are numbered ${file} and have this text.`);
  return matches[0];
}
