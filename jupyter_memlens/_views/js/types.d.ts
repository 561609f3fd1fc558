import type { Fix, Place, Report, Run } from "./report.js";

/** The exports of BokehJS's main file. */
export interface Bokeh {
  require(name: "models"): typeof import("bokehjs/models/index");
  require(name: "document"): typeof import("bokehjs/document/index");
  set_log_level(level: string): void;
  embed: typeof import("bokehjs/embed/index");
}

/** What the page around the view can do for it. An action refuses by throwing, and may answer with a remark. */
export interface Host {
  loadBokeh(): Promise<Bokeh>;
  stop?: (() => unknown) | undefined;
  jump?: (place: Place, run: Run) => Promise<void>;
  applyFix?: (fix: Fix, run: Run) => Promise<string>;
  recover?: (run: Report) => Promise<void>;
}

/** Why a live view gets no more updates. */
export type Loss = "died" | "unknown";

type StatusListener = (sender: unknown, status: string) => void;

/** The part of a JupyterLab kernel connection that the view uses. Other front ends give a widget less, or none. */
export interface Kernel {
  interrupt?: () => Promise<void>;
  requestExecute(request: { code: string }): { done: Promise<{ content: unknown }> };
  statusChanged?: { connect(listener: StatusListener): unknown; disconnect(listener: StatusListener): unknown };
}

/** The part of an anywidget model that the view uses. */
export interface WidgetModel {
  get(name: string): unknown;
  on(event: string, callback: () => void): void;
  memlens?: unknown;
  widget_manager: {
    get_model(id: string): Promise<WidgetModel>;
    kernel?: Kernel | null;
    context?: { sessionContext?: { session?: { kernel?: Kernel | null } } };
  };
}
