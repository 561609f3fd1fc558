// The top of the view: the verdict, how far the run is, and its main figures.

import { badge, button, el, outcome, prose, region, set } from "./dom.js";
import { bytes, count, duration, ending, label, outlook, tone } from "./wording.js";

/** @import { Run } from "./report.js" */
/** @import { Host } from "./types.js" */

/** @param {Host} host */
export function verdictView(host) {
  const sentence = region("sentence");
  const numbers = region("figures");
  const stopped = outcome();
  const stop = button("button stop", () => stopped.attempt(() => host.stop?.()), "Stop");
  stop.title = "Interrupt the kernel and see the report so far";
  const progress = set(el("progress"), { "aria-label": "Iterations done" });
  const top = el("div", "top", sentence.element, stop);

  /** @param {Run} run */
  function show(run) {
    const running = run.status === "running";
    stop.hidden = !running || !host.stop;
    stopped.element.hidden = !running;
    progress.hidden = !running || !run.total_iterations;
    if (!progress.hidden) Object.assign(progress, { max: run.total_iterations, value: run.iterations });
    sentence.draw([label(run), run.summary, outlook(run), ending(run)], () => verdict(run));
    const shown = figures(run);
    numbers.draw(shown, () => shown.map(([value, name]) => el("span", "", el("b", "", value), ` ${name}`)));
  }
  return { element: el("div", "verdict", top, stopped.element, numbers.element, progress), show };
}

/** @param {Run} run */
function verdict(run) {
  return [
    el("div", "headline", badge(tone(run), label(run)), " ", prose(run.summary)),
    outlook(run) && el("div", "outlook", prose(outlook(run))),
    ending(run) && el("div", "ending", ending(run)),
  ];
}

/** @param {Run} run @returns {[string, string][]} */
function figures(run) {
  if (run.kind !== "run") return [];
  const total = run.total_iterations > run.iterations ? `of ${count(run.total_iterations)} ` : "";
  const noun = run.iterations === 1 && !total ? "iteration" : "iterations";
  /** @type {([string, string] | false | null)[]} */
  const all = [
    (run.iterations > 0 || run.loop !== null) && [count(run.iterations), total + noun],
    run.bytes_per_iteration !== 0 && [bytes(run.bytes_per_iteration, true), "an iteration"],
    run.peak_bytes > 0 && [bytes(run.peak_bytes), "peak"],
    run.forecast && [bytes(run.forecast.headroom_bytes), `headroom (${run.forecast.limit})`],
    [duration(run.seconds), "elapsed"],
  ];
  return all.filter((figure) => Array.isArray(figure));
}
