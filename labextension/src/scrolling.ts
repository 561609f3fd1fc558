// Run All scrolls to the last cell, away from the chart that the user has come to watch.

import { NotebookActions } from "@jupyterlab/notebook";

import type { Origin } from "./actions";

/** The user has done something since they last ran a cell, and is then left where they are. */
let hasMovedOn = true;

export function watchTheUser(): void {
  NotebookActions.executionScheduled.connect(() => (hasMovedOn = false));
  for (const type of ["wheel", "keydown", "pointerdown"]) {
    document.addEventListener(type, () => (hasMovedOn = true), { capture: true, passive: true });
  }
}

export async function bringIntoSight(element: HTMLElement, { panel, cell }: Origin): Promise<void> {
  if (hasMovedOn || !panel.isVisible) return;
  if (!cell.inViewport) await panel.content.scrollToCell(cell); // until then it may not be laid out
  element.scrollIntoView({ block: "nearest" });
}
