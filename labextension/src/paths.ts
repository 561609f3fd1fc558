// From a file as the kernel knows it to its path on the Jupyter server.

import { PageConfig, PathExt } from "@jupyterlab/coreutils";

import type { SourceFile } from "../../jupyter_memlens/_views/js/report.js";

export function servedPath(file: string, identity: SourceFile | undefined, notebook: string): string {
  if (!identity?.path) throw new Error(`The report does not say where ${file} is. Profile the cell again.`);
  const roots = serverRoots();
  const path = roots.length > 0 ? belowRoot(identity, roots) : besideNotebook(identity, notebook);
  if (path === undefined || path.split("/").includes("..")) {
    throw new Error(`${identity.path} is outside the folder that Jupyter serves. Run %memlens fix instead.`);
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
function serverRoots(): string[] {
  const address = decodeURIComponent(PageConfig.getOption("rootUri").replace(/^file:\/\//, ""));
  const roots = [PageConfig.getOption("serverRoot"), address].filter(Boolean);
  return roots.map((folder) => normalised(folder).replace(/\/?$/, "/"));
}

function belowRoot({ path, aliases }: SourceFile, roots: string[]): string | undefined {
  const spellings = [path, ...aliases].map(normalised);
  for (const root of roots) {
    const below = spellings.find((spelling) => spelling.startsWith(root));
    if (below) return below.slice(root.length);
  }
}

/** Notebook 7 does not say where its root is. One alias begins with "./", and leads from the notebook's folder. */
function besideNotebook({ aliases }: SourceFile, notebook: string): string | undefined {
  const relative = aliases.find((alias) => /^\.[\\/]/.test(alias));
  return relative && PathExt.join(PathExt.dirname(notebook), relative.replaceAll("\\", "/"));
}
