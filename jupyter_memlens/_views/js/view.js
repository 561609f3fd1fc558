// The interactive view of a report. The widget, the JupyterLab extension and the saved page all mount this.

import { chartView } from "./chart.js";
import { el, region, set } from "./dom.js";
import { lost } from "./recovery.js";
import { FORMAT, readReport } from "./report.js";
import { answer, evidence } from "./sections.js";
import { verdictView } from "./verdict.js";

export { bokehLoader } from "./chart.js";

/** @import { Report } from "./report.js" */
/** @import { Host, Loss } from "./types.js" */

/** @param {HTMLElement} parent @param {Host} host */
export function mount(parent, host) {
  const verdict = verdictView(host);
  const chartViews = [chartView(host), chartView(host), chartView(host)];
  const [main, sections] = [region("answer"), region("sections")];
  const charts = el("div", "charts", ...chartViews.map(({ element }) => element));
  const root = el("div", "root", verdict.element, charts, main.element, sections.element);
  // MathJax would read the text between two dollar signs as a formula.
  root.classList.add("tex2jax_ignore", "mathjax_ignore");
  parent.append(set(root, { role: "group", "aria-label": "Memory report" }));
  /** @type {Report | undefined} */
  let report;
  const theme = watchTheme(root, drawCharts);

  function drawCharts() {
    if (report) chartViews.forEach((view, index) => view.show(report?.charts[index], theme.current()));
  }

  /** @param {unknown} json */
  const show = (json) => draw(understood(readReport(json)));

  /** A live run's updates have ended before it did. @param {Loss} loss */
  function lose(loss) {
    if (report?.status === "running") draw(lost(report, loss));
  }

  /** @param {Report} run */
  function draw(run) {
    report = run;
    set(root, { "data-memlens-iterations": String(run.iterations), "data-status": run.status, "data-tone": run.tone });
    verdict.show(run);
    const settled = run.status !== "running";
    // Live figures hold still under the pointer, or a button could be replaced in mid-click.
    if (settled || !main.element.matches(":hover, :focus-within")) {
      main.draw([run.answer, run.notes, run.runs, run.sources], () => answer(run, host));
    }
    sections.draw(run.evidence, () => evidence(run, host));
    drawCharts();
  }

  function dispose() {
    for (const part of [theme, ...chartViews]) part.dispose();
    root.remove();
  }
  return { show, lose, dispose };
}

/** @param {Report} report */
function understood(report) {
  if (report.format === FORMAT) return report;
  const summary = `This view reads format ${FORMAT}; the report has format ${report.format}. Upgrade jupyter_memlens.`;
  return readReport({ layout: { verdict: { summary } } });
}

/**
 * Tells light from dark by the colour of the text, which works in any front end.
 * @param {HTMLElement} root @param {() => void} changed
 */
function watchTheme(root, changed) {
  /** @type {"light" | "dark" | null} */
  let theme = null;
  function check() {
    if (theme ? !root.isConnected : root.offsetWidth === 0) return;
    const [red, green, blue] = (getComputedStyle(root).color.match(/[\d.]+/g) ?? []).map(Number);
    const found = red + green + blue > 384 ? "dark" : "light";
    if (found === theme) return;
    root.dataset.theme = theme = found;
    changed();
  }
  // The style sheet gives the colour a transition for the sake of this event.
  root.addEventListener("transitionend", check);
  // Hidden views get no transitions, and JupyterLab hides everything while it changes the theme.
  const [shown, switched] = [new ResizeObserver(check), new MutationObserver(check)];
  shown.observe(root);
  switched.observe(document.body, { attributes: true });
  return { current: () => theme, dispose: () => [shown, switched].forEach((observer) => observer.disconnect()) };
}
