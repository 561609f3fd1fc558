// Opens the file that a report names, in a pane beside the notebook.

import { PageConfig } from "@jupyterlab/coreutils";
import type { DocumentRegistry, IDocumentWidget } from "@jupyterlab/docregistry";
import type { FileEditor } from "@jupyterlab/fileeditor";

import type { SourceFile } from "../../jupyter_memlens/_views/js/report.js";
import type { Origin } from "./actions";
import { servedPath } from "./paths";
import { replace, select, type Change, type Source } from "./sources";

export async function findFile(file: string, identity: SourceFile | undefined, origin: Origin): Promise<Source> {
  const path = servedPath(file, identity, origin.panel.context.localPath);
  const { context, content } = await openEditor(path, origin);
  const { editor } = content as FileEditor;
  return {
    name: path,
    text: editor.model.sharedModel,
    async reveal(line) {
      select(editor, line);
    },
    async edit(change) {
      if (context.contentsModel?.writable === false) throw new Error(`Not applied: ${path} is read-only.`);
      const hadChanges = context.model.dirty;
      const contents = origin.documents?.services.contents;
      const saved = await contents?.get(path, { type: "file", format: "text", content: true });
      if (contents && hasMixedLineEnds(saved?.content)) {
        // The editor would save every line with the same end.
        if (hadChanges) throw new Error(`Not applied: ${path} has unsaved changes. Save or revert them first.`);
        await contents.save(path, { type: "file", format: "text", content: withChange(saved?.content, change) });
        await context.revert();
        return `Applied and saved in ${path}. Its line ends are mixed, so the edit was made outside the undo history.`;
      }
      replace(editor.model.sharedModel, change);
      if (hadChanges) return `Applied, but ${path} has other unsaved changes: save it first.`;
      await context.save();
      return `Applied and saved in ${path}.`;
    },
  };
}

const LINE_END = /(\r\n|\r|\n)/g;

const hasMixedLineEnds = (text: string) => new Set(text.match(LINE_END)).size > 1;

/** Every line keeps its end, and an added one gets that of the first line that is replaced. */
function withChange(text: string, { line, before, after }: Change): string {
  const parts = text.split(LINE_END); // lines and their ends, in turn
  const first = 2 * (line - 1);
  if (before.some((old, index) => parts[first + 2 * index] !== old)) {
    throw new Error(`Not applied: line ${line} of the saved file is not the one in the report.`);
  }
  const ends = before.map((_, index) => parts[first + 2 * index + 1] ?? "");
  const newEnds = [...after.map(() => ends[0] || parts[1]), ...ends].slice(-after.length);
  parts.splice(first, 2 * before.length, ...after.flatMap((added, index) => [added, newEnds[index]]));
  return parts.join("");
}

async function openEditor(path: string, origin: Origin): Promise<IDocumentWidget> {
  const { documents, shell } = origin;
  const onDisk = await documents?.services.contents.get(path, { content: false }).catch(() => null);
  if (!documents || onDisk?.type !== "file") throw new Error(`${path} was not found on this Jupyter server.`);
  const isNotebook7 = Boolean(PageConfig.getOption("notebookPage"));
  // Notebook 7 would open another browser tab, out of reach. With this `ref` it leaves the editor for us to place.
  const options = isNotebook7 ? { ref: "_noref" } : sidePane(origin);
  const known = documents.findWidget(path, "Editor");
  if (known?.isHidden && !isNotebook7) shell.add(known, "main", options); // revealed in place, it could cover the notebook
  const opened = documents.openOrReveal(path, "Editor", undefined, options);
  if (!opened) throw new Error(`${path} could not be opened.`);
  if (!opened.isAttached) dockInNotebook7(opened, shell);
  shell.activateById(opened.id);
  const { context } = opened;
  await context.ready;
  // The undo history is emptied later still, just before the document's idle session is ready.
  await Promise.race([context.sessionContext.ready, new Promise((resolve) => setTimeout(resolve, 10_000))]);
  // An editor that was already open does not notice other programs' changes.
  if (!context.model.dirty && context.contentsModel?.last_modified !== onDisk.last_modified) await context.revert();
  return opened;
}

/** A tab next to a document that is in sight beside the notebook, or else a new pane. */
function sidePane({ shell, documents, panel }: Origin): DocumentRegistry.IOpenOptions {
  const others = [...shell.widgets("main")].filter((widget) => widget !== panel && widget.isVisible);
  const beside = others.find((widget) => documents?.contextForWidget(widget));
  return beside ? { mode: "tab-after", ref: beside.id } : { mode: "split-right", ref: panel.id };
}

function dockInNotebook7(document: IDocumentWidget, shell: Origin["shell"]): void {
  shell.add(document, "down");
  if (!document.isAttached) shell.add(document, "right"); // early versions have no bottom area
  // Notebook 7 gives these keys to the notebook, wherever the focus is.
  const { editor } = document.content as FileEditor;
  editor.host.querySelector(".cm-editor")?.setAttribute("data-lm-suppress-shortcuts", "true");
  document.node.addEventListener("keydown", (event) => {
    const key = event.ctrlKey || event.metaKey ? event.key.toLowerCase() : "";
    if (key === "s") void document.context.save();
    else if (key === "y" || (key === "z" && event.shiftKey)) editor.redo();
    else if (key === "z") editor.undo();
    else return;
    event.preventDefault();
  });
}
