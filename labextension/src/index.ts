import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { IDocumentManager } from "@jupyterlab/docmanager";
import { INotebookTracker } from "@jupyterlab/notebook";
import { IRenderMimeRegistry, type IRenderMime } from "@jupyterlab/rendermime";

import { MIME_TYPE } from "../../jupyter_memlens/_views/js/recovery.js";
import { addCommands } from "./commands";
import { ReportRenderer } from "./renderer";
import { watchTheUser } from "./scrolling";

const renderer: JupyterFrontEndPlugin<void> = {
  id: "jupyter-memlens:renderer",
  description: "Shows memlens reports, live and saved.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  optional: [INotebookTracker, IDocumentManager],
  activate(app, registry: IRenderMimeRegistry, notebooks: INotebookTracker | null, documents: IDocumentManager | null) {
    const createRenderer = (options: IRenderMime.IRendererOptions) =>
      new ReportRenderer({ shell: app.shell, notebooks, documents }, options);
    // Safe, because the view runs nothing that is in a report. Ranked before widgets, because a live run also sends
    // one for front ends without this extension, with an empty report beside it that hides it here.
    registry.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer }, -20);
    watchTheUser();
  },
};

const commands: JupyterFrontEndPlugin<void> = {
  id: "jupyter-memlens:commands",
  description: "Profiles a cell, or runs one of the line magics.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate: addCommands,
};

export default [renderer, commands];
