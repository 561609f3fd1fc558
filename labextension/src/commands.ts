import type { JupyterFrontEnd } from "@jupyterlab/application";
import { type ICommandPalette, showErrorMessage } from "@jupyterlab/apputils";
import type { Cell } from "@jupyterlab/cells";
import { type INotebookTracker, NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";

import { replace } from "./sources";

const PROFILE = "memlens:profile-cell";
const DOUBLE_CLICK_MS = 500;

/** Commands that run a line magic in a cell of its own. */
const MAGICS = [
  { command: "memlens:top", label: "Show What Holds the Kernel's Memory", magic: "%memlens top" },
  { command: "memlens:scan", label: "Scan for Retained Graphs", magic: "%memlens scan" },
  { command: "memlens:auto-on", label: "Watch Every Cell's Memory", magic: "%memlens auto on" },
  { command: "memlens:auto-off", label: "Stop Watching Every Cell's Memory", magic: "%memlens auto off" },
];

// Unlike %load_ext, this prints nothing when the extension is already loaded.
const LOAD = 'get_ipython().extension_manager.load_extension("jupyter_memlens")';

const icon = new LabIcon({
  name: "jupyter-memlens:lens",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" fill="none" viewBox="0 0 24 24">
    <g class="jp-icon3" stroke="#616161" stroke-width="2.2" stroke-linecap="round" stroke-linejoin="round">
      <circle cx="10.5" cy="10.5" r="8"/><path d="M16.5 16.5 22 22M6.5 13l2.7-3 2.1 1.6L14.5 8"/>
    </g></svg>`,
});

export function addCommands(app: JupyterFrontEnd, notebooks: INotebookTracker, palette: ICommandPalette | null): void {
  const onNotebook = (action: (panel: NotebookPanel) => Promise<void>) => async () => {
    const panel = notebooks.currentWidget;
    if (panel) await action(panel).catch((error: Error) => showErrorMessage("memlens could not start", error));
  };
  app.commands.addCommand(PROFILE, {
    label: "Profile This Cell's Memory",
    caption: "Profile this cell's memory with %%memlens",
    icon: (args) => (args.isPalette ? undefined : icon),
    isEnabled: () => notebooks.activeCell?.model.type === "code",
    execute: onNotebook(profileOnce),
  });
  for (const { command, label, magic } of MAGICS) {
    app.commands.addCommand(command, {
      label,
      caption: `Run ${magic} in a new cell`,
      isEnabled: () => notebooks.currentWidget !== null,
      execute: onNotebook((panel) => runMagic(panel, magic)),
    });
  }
  for (const command of [PROFILE, ...MAGICS.map((each) => each.command)]) {
    palette?.addItem({ command, category: "memlens", args: { isPalette: true } });
  }
}

const beingProfiled = new WeakSet<Cell>();

/** Another click does nothing until the run has ended. */
async function profileOnce(panel: NotebookPanel): Promise<void> {
  const cell = panel.content.activeCell;
  if (cell?.model.type !== "code" || beingProfiled.has(cell)) return;
  beingProfiled.add(cell);
  try {
    await Promise.all([profileCell(cell, panel), new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS))]);
  } finally {
    beingProfiled.delete(cell);
  }
}

async function profileCell(cell: Cell, panel: NotebookPanel): Promise<void> {
  const { content: notebook, sessionContext } = panel;
  await loadExtension(panel);
  if (cell.isDisposed) return;
  const text = cell.model.sharedModel;
  const [first] = text.getSource().split("\n", 1);
  const isProfiled = /^(\s*%%.*\n)*\s*%%memlens\b/.test(text.getSource());
  if (!isProfiled) replace(text, { line: 1, before: [first], after: ["%%memlens", first] });
  // The user may have moved on while the kernel was busy.
  notebook.deselectAll();
  notebook.activeCellIndex = notebook.widgets.indexOf(cell);
  await NotebookActions.run(notebook, sessionContext);
}

async function runMagic(panel: NotebookPanel, magic: string): Promise<void> {
  const { content: notebook, sessionContext } = panel;
  await loadExtension(panel);
  notebook.deselectAll();
  if (notebook.activeCell?.model.sharedModel.getSource().trim() !== magic) {
    NotebookActions.insertBelow(notebook);
    NotebookActions.changeCellType(notebook, "code");
    notebook.activeCell?.model.sharedModel.setSource(magic);
  }
  await NotebookActions.run(notebook, sessionContext);
}

async function loadExtension({ sessionContext }: NotebookPanel): Promise<void> {
  await sessionContext.ready;
  const kernel = sessionContext.session?.kernel;
  if (!kernel) throw new Error("This notebook has no kernel. Select a Python kernel and try again.");
  const request = { code: LOAD, silent: true, store_history: false, stop_on_error: false };
  const { content } = await kernel.requestExecute(request).done;
  if (content.status === "ok") return;
  if (content.status !== "error") throw new Error("An earlier cell failed. Try again.");
  const reason = `${content.ename}: ${content.evalue}`;
  throw new Error(`The kernel could not load jupyter_memlens (${reason}). Install it in the kernel's environment.`);
}
