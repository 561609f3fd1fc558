// A live view whose updates have ended before its run did: what it says, and how it gets the report back.

/** @import { Report } from "./report.js" */
/** @import { Kernel, Loss } from "./types.js" */

export const MIME_TYPE = "application/vnd.jupyter-memlens.report+json";

export const WORDS = {
  died: {
    label: "KERNEL DIED",
    ending: "The kernel died or was restarted during this run. This is the last that was seen of it.",
  },
  unknown: {
    label: "CUT OFF",
    tone: "unknown",
    ending: "This view is no longer updated: the kernel died, or the page was closed while the cell ran.",
  },
};

/** @param {Report} report @param {Loss} loss @returns {Report} */
export const lost = (report, loss) => ({ ...report, ...WORDS[loss], status: "lost", outlook: "" });

/**
 * Reads the run's journal through the kernel, which need not have loaded the extension.
 * @param {Kernel | null | undefined} kernel @param {{ title: string, started: string }} run
 * @returns {Promise<Record<string, unknown>>} the report by MIME type
 */
export async function fetchReport(kernel, { title, started }) {
  if (!kernel) throw new Error("This notebook has no kernel. Start one and try again.");
  const run = [title, started].map((text) => JSON.stringify(text)).join(", ");
  const report = `__import__("importlib").import_module("jupyter_memlens._frontends.api.reports").recover(${run})`;
  const request = { code: "", silent: true, store_history: false, stop_on_error: false, user_expressions: { report } };
  const { content } = await kernel.requestExecute(request).done;
  const answer = Object(content).user_expressions?.report;
  if (answer?.status !== "ok") throw new Error(`Not recovered. ${answer?.evalue ?? "The kernel did not answer."}`);
  return answer.data;
}
