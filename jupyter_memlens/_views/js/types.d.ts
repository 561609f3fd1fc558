import type { Fix, Place } from "./report.js";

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
  jump?: (place: Place) => Promise<void>;
  applyFix?: (fix: Fix) => Promise<string>;
}

type Kernel = { interrupt?: () => Promise<void> } | null;

/** The part of an anywidget model that the view uses. */
export interface WidgetModel {
  get(name: string): unknown;
  on(event: string, callback: () => void): void;
  memlens?: unknown;
  widget_manager: {
    get_model(id: string): Promise<WidgetModel>;
    kernel?: Kernel;
    context?: { sessionContext?: { session?: { kernel?: Kernel } } };
  };
}
