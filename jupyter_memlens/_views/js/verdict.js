// The top of the view: the verdict, how far the run is, and its main figures.

import { badge, button, el, outcome, prose, region, set } from "./dom.js";

/** @import { Report } from "./report.js" */
/** @import { Host } from "./types.js" */

/** @param {Host} host */
export function verdictView(host) {
  const sentence = region("sentence");
  const numbers = region("figures");
  const acted = outcome();
  /** @type {Report} */
  let shown;
  const stop = button("button stop", () => acted.attempt(() => host.stop?.()), "Stop");
  const recover = button(
    "button primary recover",
    () => acted.attempt(() => host.recover?.(shown)),
    "Recover the report",
  );
  recover.title = "Get back the report that was saved just before the kernel died";
  stop.title = "Interrupt the kernel and see the report so far";
  const progress = set(el("progress"), { "aria-label": "Iterations done" });
  const top = el("div", "top", sentence.element, stop);

  /** @param {Report} run */
  function show(run) {
    const running = run.status === "running";
    stop.hidden = !running || !host.stop;
    recover.hidden = run.status !== "lost" || !host.recover;
    if (run.status !== shown?.status) acted.element.replaceChildren();
    shown = run;
    progress.hidden = !running || !run.total_iterations;
    if (!progress.hidden) Object.assign(progress, { max: run.total_iterations, value: run.iterations });
    sentence.draw([run.label, run.summary, run.outlook, run.ending], () => verdict(run));
    numbers.draw(run.figures, () => run.figures.map(([value, name]) => el("span", "", el("b", "", value), ` ${name}`)));
  }
  return { element: el("div", "verdict", top, recover, acted.element, numbers.element, progress), show };
}

/** @param {Report} run */
function verdict(run) {
  return [
    el("div", "headline", badge(run.tone, run.label), " ", prose(run.summary)),
    run.outlook && el("div", "outlook", prose(run.outlook)),
    run.ending && el("div", "ending", run.ending),
  ];
}
