// Finds the cell that a report names: by its id, or else by its text.

import type { Cell, ICodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { Run, SourceFile } from "../../jupyter_memlens/_views/js/report.js";
import type { Origin } from "./actions";
import { replace, select, type Source } from "./sources";

const model = (cell: Cell) => cell.model as ICodeCellModel;

/** At least one. There can be more where the report has no id for it. */
export function findCells(
  file: string,
  identity: SourceFile | undefined,
  quoted: string,
  run: Run,
  origin: Origin,
): Source[] {
  const { panel, cell: own } = origin;
  if (file === run.title && identity?.cell_id && isProfiledCell(own, quoted)) return [cellSource(own, file, panel)];
  const cells = panel.content.widgets.filter((cell) => cell.model.type === "code");
  const withId = cells.filter((cell) => cell.model.id === identity?.cell_id);
  // Ids change as a cell is cut and pasted, and other front ends have their own.
  const text = identity?.text.trimEnd();
  const withText = cells.filter((cell) => text && cell.model.sharedModel.getSource().trimEnd() === text);
  let found = withId.length > 0 ? withId : withText;
  if (found.length === 0 && identity?.cell_id && (identity.text || identity.digest)) {
    throw new Error(`The cell that was ${file} is not in this notebook any more. Profile the cell again.`);
  }
  if (found.length === 0) found = withNumber(file, cells, file === run.title ? own : null);
  if (withId.length === 0 && file === run.title && found.includes(own)) found = [own];
  return found.map((cell) => cellSource(cell, file, panel));
}

/** Whether a report in this cell's output is about the cell itself. A duplicate has the output of its original, and another id. */
function isProfiledCell(cell: Cell, quoted: string): boolean {
  const text = cell.model.sharedModel.getSource();
  return /^\s*%%memlens\b/m.test(text) || (quoted.trim() !== "" && text.includes(quoted.trim()));
}

/** For a cell that was run with no id. Cells keep their numbers when the kernel restarts. */
function withNumber(file: string, cells: Cell[], own: Cell | null): Cell[] {
  const number = Number(file.slice("In[".length, -1));
  const numbered = cells.filter((cell) => model(cell).executionCount === number);
  if (own && model(own).executionState === "running") return [own]; // it has no number yet
  if (numbered.length > 0) return numbered;
  throw new Error(`No cell is numbered [${number}] any more: it was run again or deleted. Profile the cell again.`);
}

function cellSource(cell: Cell, name: string, { content: notebook }: NotebookPanel): Source {
  return {
    name,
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
    async edit(change) {
      if (cell.readOnly || cell.model.getMetadata("editable") === false) {
        throw new Error("Not applied: that cell is read-only.");
      }
      replace(cell.model.sharedModel, change);
      return "Applied.";
    },
  };
}
