// Places in the code, as links where the host can go there.

import { button, el } from "./dom.js";

/** @import { outcome } from "./dom.js" */
/** @import { Place, Run } from "./report.js" */
/** @import { Host } from "./types.js" */
/** @typedef {{ run: Run, ownCell: string, host: Host }} Context */

/** @param {{ file: string, line: number }} place @param {Context} context */
export const placeName = ({ file, line }, { ownCell }) =>
  file && file === ownCell ? `cell line ${line}` : `${file}:${line}`;

/** The real path where the report has it. @param {{ file: string }} place @param {Context} context */
export const pathOf = ({ file }, { run }) => run.sources.find((source) => source.file === file)?.path || file;

/** @param {Place} place @param {Context} context @param {ReturnType<typeof outcome>} jumped @param {string} name */
export function placeLink(place, context, jumped, name) {
  const { jump } = context.host;
  if (!jump) return el("span", "", name);
  const link = button("link", () => jumped.attempt(() => jump(place, context.run)), name);
  link.title = `Go to ${placeName({ ...place, file: pathOf(place, context) }, context)}`;
  return link;
}
