// From a file as the kernel knows it to its path on the Jupyter server.

import { PageConfig, PathExt } from "@jupyterlab/coreutils";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { SourceFile } from "../../jupyter_memlens/_views/js/report.js";

const CHANGES_FOLDER = /^\s*%?(cd|pushd)\s+[^\s=]|\bchdir\(/m;

export function servedPath(file: string, identity: SourceFile | undefined, panel: NotebookPanel): string {
  const spellings = (identity?.path ? [identity.path, ...identity.aliases] : [file]).map(normalised);
  const isRelative = !/^([/~]|[a-z]:)/.test(spellings[0]);
  const path = isRelative ? besideNotebook(spellings[0], panel) : belowRoot(spellings);
  if (path === undefined || path.split("/").includes("..")) {
    throw new Error(`${identity?.path || file} is outside the folder that Jupyter serves. Run %memlens fix instead.`);
  }
  if (!/\.(py|pyw|ipy)$/.test(path)) throw new Error(`${file} is not a Python file that can be opened from here.`);
  return path;
}

/** With forward slashes, no "..", and a drive letter in lower case. */
function normalised(path: string): string {
  const slashed = path.replaceAll("\\", "/").replace(/^\/?([a-z]):/i, (_, drive: string) => `${drive.toLowerCase()}:`);
  return (slashed.startsWith("/") ? "/" : "") + PathExt.normalize(slashed);
}

/** Below the home folder the server gives its root as "~/project". Its language server extension spells it out. */
function belowRoot(spellings: string[]): string | undefined {
  const address = decodeURIComponent(PageConfig.getOption("rootUri").replace(/^file:\/\//, ""));
  const roots = [PageConfig.getOption("serverRoot"), address].filter(Boolean);
  for (const root of roots.map((folder) => normalised(folder).replace(/\/?$/, "/"))) {
    const below = spellings.find((spelling) => spelling.startsWith(root));
    if (below) return below.slice(root.length);
  }
}

/** A report of 0.1.0 has paths relative to the kernel's working folder, which is the notebook's unless it moved. */
function besideNotebook(path: string, { content, context }: NotebookPanel): string {
  if (
    content.widgets.some(({ model }) => model.type === "code" && CHANGES_FOLDER.test(model.sharedModel.getSource()))
  ) {
    throw new Error(
      `This notebook changes its folder, and the report does not say which ${path} it means. Profile again.`,
    );
  }
  return PathExt.join(PathExt.dirname(context.localPath), path);
}
