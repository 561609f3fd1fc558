// A report's view. That of a live run outlasts its output, which the cell may clear, and notices the kernel's death.

import type { ICodeCellModel } from "@jupyterlab/cells";
import type { IMimeBundle } from "@jupyterlab/nbformat";
import type { OutputArea } from "@jupyterlab/outputarea";
import type { IRenderMime } from "@jupyterlab/rendermime";

import { pin } from "../../jupyter_memlens/_views/js/pinned.js";
import { fetchReport, MIME_TYPE } from "../../jupyter_memlens/_views/js/recovery.js";
import type { Loss } from "../../jupyter_memlens/_views/js/types.js";
import { bokehLoader, mount } from "../../jupyter_memlens/_views/js/view.js";
import { applyFix, jump, type Origin, stop, type Workspace } from "./actions";
import { afterDeath } from "./exports";
import { bringIntoSight } from "./scrolling";

type Json = Record<string, unknown>;

interface Output {
  node: HTMLElement;
  model: IRenderMime.IMimeModel;
}

const loadBokeh = bokehLoader(async () => (await import("bokeh-source")).default);
const liveRuns = new WeakMap<OutputArea, ShownReport>();

export class ShownReport {
  private readonly node = document.createElement("div");
  private readonly view: ReturnType<typeof mount>;
  private report?: Json;
  private output?: Output;
  private pinned?: HTMLElement;
  /** The cell's execution is still going, and this page is the one that asked for it. */
  private isFollowing = false;
  private hasScrolled = false;

  /** The view of the same run whose output has been cleared, or else a new one. */
  static of(report: Json, area: OutputArea | null, workspace: Workspace): ShownReport {
    const live = area && liveRuns.get(area);
    const isSameRun = live?.pinned && !live.output && live.report?.started === report.started;
    return isSameRun ? live : new ShownReport(area, workspace);
  }

  private constructor(
    private readonly area: OutputArea | null,
    private readonly workspace: Workspace,
  ) {
    this.view = mount(this.node, {
      loadBokeh,
      stop: () => stop(this.requireOrigin()),
      jump: (place, run) => jump(place, run, this.requireOrigin()),
      applyFix: (fix, run) => applyFix(fix, run, this.requireOrigin()),
      recover: async (run) => {
        const data = await fetchReport(this.requireOrigin().panel.sessionContext.session?.kernel, run);
        this.output?.model.setData({ data: data as IMimeBundle });
      },
    });
  }

  show(report: Json, output: Output): void {
    const previous = this.report;
    [this.report, this.output] = [report, output];
    const isRunning = report.status === "running";
    if (!(this.pinned && this.isFollowing && isRunning)) this.moveInto(output);
    if (isRunning && previous?.seconds === report.seconds) return; // it has only been put back after a clearing
    this.view.show(report);
    if (report.kind === "comparison" && this.area?.future) this.scrollOnce(); // it is what Run All has led up to
    if (!isRunning) return;
    if (!previous) this.follow();
    else if (this.isFollowing) this.scrollOnce();
  }

  /** The output is gone. While the run goes on, the view stays where it was. */
  leaveOutput(): void {
    this.output = undefined;
    if (this.area && this.isFollowing && this.report?.status === "running") {
      this.pinned ??= pin(this.node, this.area.node);
    } else {
      this.dispose();
    }
  }

  private moveInto({ node }: Output): void {
    if (this.node.parentNode !== node) node.append(this.node);
    this.pinned?.remove();
    this.pinned = undefined;
  }

  private follow(): void {
    const { area } = this;
    const execution = area?.future;
    if (!area || !execution) {
      // It was saved in mid-run, unless another view of the notebook is running the cell.
      if ((this.origin()?.cell.model as ICodeCellModel)?.executionState !== "running") this.view.lose("unknown");
      return;
    }
    this.isFollowing = true;
    liveRuns.set(area, this);
    execution.done.then(
      () => this.stopFollowing("unknown"),
      () => this.stopFollowing(area.future === execution && !area.isDisposed ? "died" : "unknown"),
    );
  }

  private stopFollowing(loss: Loss): void {
    this.isFollowing = false;
    if (this.report?.status !== "running") return;
    this.view.lose(loss);
    if (this.output) this.moveInto(this.output);
    else if (loss === "died") this.addOutput();
    else this.dispose();
    const model = this.output?.model;
    if (loss === "died") model?.setData({ data: afterDeath(model.data as IMimeBundle) });
  }

  /** Its renderer adopts this view. */
  private addOutput(): void {
    const data = afterDeath({ [MIME_TYPE]: this.report } as IMimeBundle);
    this.area?.model.add({ output_type: "display_data", data, metadata: {} });
  }

  private scrollOnce(): void {
    const origin = this.hasScrolled ? null : this.origin();
    this.hasScrolled = true;
    if (origin) void bringIntoSight(this.node, origin);
  }

  private dispose(): void {
    if (this.area && liveRuns.get(this.area) === this) liveRuns.delete(this.area);
    this.view.dispose();
    this.pinned?.remove();
  }

  private origin(): Origin | null {
    const { area } = this;
    const panel = area && this.workspace.notebooks?.find((candidate) => candidate.contains(area));
    const cell = area && panel?.content.widgets.find((candidate) => candidate.contains(area));
    return panel && cell ? { ...this.workspace, panel, cell } : null;
  }

  private requireOrigin(): Origin {
    const origin = this.origin();
    if (!origin) throw new Error("This only works where the report is shown under its cell in a notebook.");
    return origin;
  }
}
