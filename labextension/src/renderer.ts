import type { OutputArea } from "@jupyterlab/outputarea";
import { renderHTML, type IRenderMime } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";

import "../../jupyter_memlens/_views/js/view.css";
import "../../jupyter_memlens/_views/js/breakdown.css";
import { MIME_TYPE } from "../../jupyter_memlens/_views/js/recovery.js";
import type { Workspace } from "./actions";
import { ShownReport } from "./shown";

/** One output. Each update of a live run comes to the same view, so the chart keeps its zoom. */
export class ReportRenderer extends Widget implements IRenderMime.IRenderer {
  private shown?: ShownReport;

  constructor(
    private readonly workspace: Workspace,
    private readonly options: IRenderMime.IRendererOptions,
  ) {
    super();
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const report: Record<string, unknown> = Object(model.data[MIME_TYPE]);
    if (Object.keys(report).length === 0) return;
    if (!report.layout) return this.renderStoredHtml(model);
    if (!this.parent) await Promise.resolve(); // an output is put into its area just after this call
    if (this.isDisposed) return;
    this.shown ??= ShownReport.of(report, this.outputArea(), this.workspace);
    this.shown.show(report, { node: this.node, model });
  }

  override dispose(): void {
    this.shown?.leaveOutput();
    this.shown = undefined;
    super.dispose();
  }

  /** For an output that has no layout, as earlier releases saved them. */
  private renderStoredHtml({ data }: IRenderMime.IMimeModel): Promise<void> {
    const source = [data["text/html"] ?? ""].flat().join("");
    this.addClass("jp-RenderedHTMLCommon");
    return renderHTML({ ...this.options, host: this.node, source, trusted: false, shouldTypeset: false });
  }

  private outputArea(): OutputArea | null {
    let ancestor = this.parent;
    while (ancestor && !ancestor.hasClass("jp-OutputArea")) ancestor = ancestor.parent;
    return ancestor as OutputArea | null;
  }
}
