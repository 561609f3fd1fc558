// What the view's buttons do. Each refuses by throwing a sentence that the view shows.

import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { Cell } from "@jupyterlab/cells";
import type { IDocumentManager } from "@jupyterlab/docmanager";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

import type { Fix, Place, Run } from "../../jupyter_memlens/_views/js/report.js";
import { printable, wholeLines } from "../../jupyter_memlens/_views/js/format.js";
import { findCells } from "./cells";
import { findFile } from "./files";
import type { Source } from "./sources";

export interface Workspace {
  shell: JupyterFrontEnd.IShell;
  notebooks: INotebookTracker | null;
  documents: IDocumentManager | null;
}

/** Where a report is shown. */
export interface Origin extends Workspace {
  panel: NotebookPanel;
  cell: Cell;
}

/** A line of the report, where it is now. */
interface Target {
  source: Source;
  line: number;
}

const RESTART = "Restart the kernel and run the cells again.";

export async function stop({ panel }: Origin): Promise<void> {
  const kernel = panel.sessionContext.session?.kernel;
  if (!kernel) throw new Error("This notebook has no kernel.");
  await kernel.interrupt();
}

export async function jump(place: Place, run: Run, origin: Origin): Promise<void> {
  const targets = await findTargets(place, place.source, run, origin);
  // A statement of several lines is quoted as one, and a long line is cut short.
  const quoted = place.source.trim();
  const unchanged = targets.find(({ source, line }) => {
    const present = linesOf(source)[line - 1]?.trim();
    return present?.startsWith(quoted) || (present && quoted.startsWith(`${present} `));
  });
  const { source, line } = unchanged ?? targets[0];
  await source.reveal(line);
  if (!unchanged) throw new Error(`Line ${place.line} of ${source.name} has changed since this report.`);
}

export async function applyFix(fix: Fix, run: Run, origin: Origin): Promise<string> {
  const [before, after] = [wholeLines(fix.old), wholeLines(fix.new)];
  if (!fix.old.trim() || printable(fix.old + fix.new) !== fix.old + fix.new) {
    throw new Error("Not applied: this fix names no text to replace, or has invisible characters in it.");
  }
  const steps = fix.afterwards || RESTART;
  const places = await findTargets(fix, before[0], run, origin);
  const targets = fix.is_unique ? places.map((place) => foundAgain(place, before, after)) : places;
  const matches = targets.filter((target) => has(target, before));
  // A fix that adds lines leaves the old ones in place.
  if (targets.some((target) => has(target, after)) && (matches.length === 0 || after.length > before.length)) {
    return `This fix is already applied. ${steps}`;
  }
  if (matches.length === 0) {
    const { name } = targets[0].source;
    throw new Error(`Not applied: line ${fix.line} of ${name} has changed since this report. Profile the cell again.`);
  }
  if (matches.length > 1) throw new Error(`Not applied: several cells have the text of ${fix.file}.`);
  const [{ source, line }] = matches;
  const remark = await source.edit({ line, before, after });
  await source.reveal(line);
  return `${remark} ${steps}`;
}

/** Where the lines of a fix are now, edited or not, if that is one place. */
function foundAgain(target: Target, before: string[], after: string[]): Target {
  if (has(target, before) || has(target, after)) return target;
  const everyLine = linesOf(target.source).map((_, index) => ({ ...target, line: index + 1 }));
  const edited = everyLine.filter((place) => has(place, after));
  const found = edited.length > 0 ? edited : everyLine.filter((place) => has(place, before));
  return found.length === 1 ? found[0] : target;
}

const linesOf = (source: Source) => source.text.getSource().split("\n");

function has({ source, line }: Target, lines: string[]): boolean {
  const present = linesOf(source);
  return lines.length > 0 && lines.every((text, index) => present[line - 1 + index] === text);
}

/** `quoted` is what the report says of that line. */
async function findTargets(place: Place | Fix, quoted: string, run: Run, origin: Origin): Promise<Target[]> {
  const { file, line } = place;
  const identity = run.sources.find((source) => source.file === file);
  if (!/^In\[\d+\]$/.test(file)) return [{ source: await findFile(file, identity, origin), line }];
  return findCells(file, identity, quoted, run, origin).map((source) => ({
    source,
    line: movedLine(line, identity?.text ?? "", source.text.getSource()),
  }));
}

/** Where a line is after edits above it, such as taking `%%memlens` away. All from there on has to be as it was. */
function movedLine(line: number, then: string, now: string): number {
  const [before, after] = [then, now].map((text) => text.trimEnd().split("\n"));
  const shift = after.length - before.length;
  const isUntouched = (text: string, index: number) => index >= line || after[index] === text;
  if (!then || line > before.length || before.every(isUntouched)) return line;
  const hasMoved = before.every((text, index) => index < line - 1 || after[index + shift] === text);
  return hasMoved ? line + shift : line;
}
