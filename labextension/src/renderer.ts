import type { IRenderMime } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";

import "../../jupyter_memlens/_views/js/view.css";
import "../../jupyter_memlens/_views/js/breakdown.css";
import { bokehLoader, mount } from "../../jupyter_memlens/_views/js/view.js";
import { applyFix, jump, type Origin, stop, type Workspace } from "./actions";

export const MIME_TYPE = "application/vnd.jupyter-memlens.report+json";

const loadBokeh = bokehLoader(async () => (await import("bokeh-source")).default);

/** Draws a report. Each update of a live run comes to the same renderer, so the chart keeps its zoom. */
export class ReportRenderer extends Widget implements IRenderMime.IRenderer {
  private view?: ReturnType<typeof mount>;
  private reportTitle: unknown;

  constructor(private readonly workspace: Workspace) {
    super();
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const report: Record<string, unknown> = Object(model.data[MIME_TYPE]);
    if (Object.keys(report).length === 0) return;
    this.reportTitle = report.title;
    this.view ??= mount(this.node, {
      loadBokeh,
      stop: () => stop(this.origin()),
      jump: (place) => jump(place, this.origin()),
      applyFix: (fix) => applyFix(fix, this.origin()),
    });
    this.view.show(report);
  }

  override dispose(): void {
    this.view?.dispose();
    this.view = undefined;
    super.dispose();
  }

  private origin(): Origin {
    const panel = this.workspace.notebooks?.find((candidate) => candidate.contains(this));
    const cell = panel?.content.widgets.find((candidate) => candidate.contains(this));
    if (!panel || !cell) throw new Error("This only works where the report is shown under its cell in a notebook.");
    return { ...this.workspace, panel, cell, title: this.reportTitle };
  }
}
