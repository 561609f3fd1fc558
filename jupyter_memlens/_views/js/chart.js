// A chart with its legend. The legend is HTML, so that it wraps in a narrow window and works from the keyboard.

import { button, el, region, set } from "./dom.js";
import { createPlot, PALETTES, style } from "./plot.js";
import { withReadout } from "./readout.js";

/** @import { Palette } from "./plot.js" */
/** @import { Figure } from "./readout.js" */
/** @import { Chart, Layer } from "./report.js" */
/** @import { Bokeh, Host } from "./types.js" */

/** @param {() => Promise<string>} fetchSource @returns {Host["loadBokeh"]} */
export function bokehLoader(fetchSource) {
  /** @type {Promise<Bokeh> | undefined} */
  let loaded;
  const load = async () => {
    // BokehJS adds itself to `this`. An object of our own leaves window.Bokeh to the user's plots.
    /** @type {{ Bokeh?: Bokeh }} */
    const scope = {};
    new Function(await fetchSource()).call(scope);
    if (!scope.Bokeh) throw new Error("the bokeh package is missing from the kernel's environment");
    scope.Bokeh.set_log_level("warn");
    return scope.Bokeh;
  };
  return () => (loaded ??= load());
}

/** @param {Host} host */
export function chartView(host) {
  const legend = region("legend");
  const canvas = set(el("div", "canvas"), { role: "img" });
  const xLabel = el("span");
  const reset = button("link reset", () => plot?.resetZoom(), "Drag to zoom · Reset");
  const element = el("div", "chart", legend.element, canvas, el("div", "axis", xLabel, reset));
  /** @type {Set<string>} */
  const hidden = new Set();
  /** @type {ReturnType<typeof createPlot> | undefined} */
  let plot;
  /** @type {{ figure: Figure, palette: Palette, layout: string } | undefined} */
  let wanted;
  let built = "";

  async function draw() {
    const bokeh = await host.loadBokeh();
    if (!wanted) return;
    if (built !== wanted.layout) {
      const stage = el("div");
      plot?.dispose();
      canvas.replaceChildren(stage);
      built = wanted.layout;
      plot = createPlot(bokeh, stage, wanted.figure, wanted.palette);
    }
    plot?.update(wanted.figure, hidden);
    await plot?.ready;
  }

  function redraw() {
    draw().catch((/** @type {unknown} */ error) => {
      canvas.replaceChildren(el("div", "muted", `The chart could not be drawn: ${String(error)}`));
    });
  }

  /** @param {Layer} layer @param {Palette} palette */
  function legendEntry(layer, palette) {
    const toggle = () => {
      if (!hidden.delete(layer.name)) hidden.add(layer.name);
      set(entry, { "aria-pressed": String(!hidden.has(layer.name)) });
      redraw();
    };
    const entry = button("entry", toggle, swatch(layer, palette), layer.name);
    return set(entry, { "aria-pressed": String(!hidden.has(layer.name)) });
  }

  /** @param {Chart | undefined} chart @param {"light" | "dark" | null} theme null until the view is on the page */
  function show(chart, theme) {
    element.hidden = !chart;
    if (!chart || !theme) return;
    const figure = withReadout(chart);
    const palette = PALETTES[theme];
    const layout = JSON.stringify([
      theme,
      figure.whole,
      figure.compact,
      figure.layers.map(({ kind, hue }) => [kind, hue]),
    ]);
    legend.draw([layout, figure.layers.map(({ name }) => name)], () => [
      el("b", "", figure.title),
      ...figure.layers.map((layer) => legendEntry(layer, palette)),
    ]);
    xLabel.replaceChildren(el("span", "", figure.x_label));
    set(canvas, { "aria-label": `${figure.title}, by ${figure.x_label}` });
    element.classList.toggle("ml-compact", figure.compact);
    wanted = { figure, palette, layout };
    redraw();
  }

  function dispose() {
    wanted = undefined;
    plot?.dispose();
  }
  return { element, show, dispose };
}

/** @param {Layer} layer @param {Palette} palette */
function swatch(layer, palette) {
  const { colour, dash } = style(layer, palette);
  const element = set(el("span", "stroke"), { "data-kind": layer.kind });
  element.style.color = colour;
  let end = 0;
  const stops = dash.map((length, index) => `${index % 2 ? "transparent" : colour} ${end}px ${(end += length)}px`);
  if (stops.length > 0 && layer.kind === "line") {
    element.style.background = `repeating-linear-gradient(90deg, ${stops.join(", ")})`;
  }
  return element;
}
