// A figure as BokehJS models. Bokeh is given numbers only: it would read a report's text as TeX or HTML.

import { el, largest } from "./dom.js";
import { bytes, count } from "./format.js";

/** @import { Figure } from "./readout.js" */
/** @import { Layer } from "./report.js" */
/** @import { Bokeh } from "./types.js" */
/** @typedef {typeof import("bokehjs/models/index")} Models */
/** @typedef {typeof PALETTES.light} Palette */

export const PALETTES = {
  light: {
    hues: ["#1f6fd0", "#c66a00", "#0f8a72", "#9546c2", "#c2417f", "#737d10", "#7d8794", "#96603a"],
    alarm: "#c62f2f",
    text: "#626a75",
    grid: "#808890",
  },
  dark: {
    hues: ["#62a8ff", "#f5a742", "#3fcfae", "#cd94f2", "#f283b6", "#bcc94f", "#a3adba", "#d6a17a"],
    alarm: "#ff7d75",
    text: "#a3abb6",
    grid: "#a3abb6",
  },
};
const DASHES = [[], [7, 3], [2, 3], [9, 3, 2, 3], [4, 2], [12, 2], [2, 2], [6, 2, 2, 2]];
const FONT = "system-ui, sans-serif";

/** Lines differ in their dashes as well as their colour. @param {Layer} layer @param {Palette} palette */
export function style({ kind, hue }, palette) {
  if (kind === "limit" || kind === "marks") return { colour: palette.alarm, dash: [] };
  return { colour: palette.hues[hue % palette.hues.length], dash: DASHES[hue % DASHES.length] };
}

/**
 * Draws figures with the layers of `first` into `element`.
 * @param {Bokeh} bokeh @param {HTMLElement} element @param {Figure} first @param {Palette} palette
 */
export function createPlot(bokeh, element, first, palette) {
  const models = bokeh.require("models");
  let figure = first;
  const layers = figure.layers.map((layer) => layerRenderers(models, layer, palette));
  // Unseen points that keep the origin and some height in view.
  const extent = renderer(models, new models.Scatter({ size: 0, line_color: null, fill_color: null }));
  const strips = hoverStrips(models, palette);
  const backToFront = [...layers].reverse().flatMap(({ all }) => all);
  const plot = emptyPlot(models, palette, figure, [extent, ...backToFront]);
  plot.add_renderers(strips);
  addTools(models, plot, strips, (stop) => tooltip(figure.readout(stop)));

  /** @param {Figure} next @param {Set<string>} hidden */
  function update(next, hidden) {
    figure = next;
    figure.layers.forEach(({ name, x, y, base, labels }, index) => {
      /** Bokeh wants columns of one length. @template T @param {T[]} values @param {T} blank */
      const column = (values, blank) => x.map((_, row) => values[row] ?? blank);
      layers[index].source.data = { x, y: column(y, 0), base: column(base, 0), labels: column(labels, "") };
      for (const each of layers[index].all) each.visible = !hidden.has(name);
    });
    const marks = figure.layers.flatMap(({ kind, y }) => (kind === "marks" ? y : []));
    sourceOf(extent).data = { x: [0, 0], y: [0, Math.max(figure.least_height, 1.1 * largest(marks))] };
    sourceOf(strips).data = stripEdges(figure.stops);
  }

  const page = new (bokeh.require("document").Document)();
  update(first, new Set());
  page.add_root(plot);
  const views = bokeh.embed.add_document_standalone(page, element);
  return {
    update,
    ready: views,
    resetZoom: () => plot.reset.emit(),
    dispose: () =>
      void views.then(
        () => page.clear(),
        () => undefined,
      ),
  };
}

/** @typedef {InstanceType<Models["GlyphRenderer"]>} Renderer */

/** @param {Renderer} owner */
const sourceOf = (owner) => /** @type {InstanceType<Models["ColumnDataSource"]>} */ (owner.data_source);

/** @param {Models} models @param {Renderer["glyph"]} glyph @returns {Renderer} */
function renderer(models, glyph, source = new models.ColumnDataSource()) {
  return new models.GlyphRenderer({ data_source: source, glyph });
}

/** @param {Models} models @param {Layer} layer @param {Palette} palette */
function layerRenderers(models, layer, palette) {
  const source = new models.ColumnDataSource();
  return { source, all: glyphs(models, layer, palette).map((glyph) => renderer(models, glyph, source)) };
}

/** @param {Models} models @param {Layer} layer @param {Palette} palette */
function glyphs({ Line, Scatter, Text, VArea }, layer, palette) {
  const { colour, dash } = style(layer, palette);
  switch (layer.kind) {
    case "area":
      return [new VArea({ y1: { field: "base" }, y2: { field: "y" }, fill_color: colour, fill_alpha: 0.75 })];
    case "band":
      return [new VArea({ y1: { field: "base" }, y2: { field: "y" }, fill_color: colour, fill_alpha: 0.22 })];
    case "dots":
      return [new Scatter({ size: 7, fill_color: colour, fill_alpha: 0.55, line_color: null })];
    case "marks": {
      const font = { text_color: colour, text_font: { value: FONT }, text_font_size: { value: "11px" } };
      return [
        new Scatter({ size: 10, fill_color: null, line_color: colour, line_width: 1.5 }),
        new Text({ text: { field: "labels" }, text_align: "right", text_baseline: "middle", x_offset: -9, ...font }),
      ];
    }
    default: {
      const line_width = layer.kind === "line" ? 2 : 1.25;
      return [new Line({ line_color: colour, line_dash: dash, line_width, line_join: "round" })];
    }
  }
}

/** @param {Models} models @param {Palette} palette @param {Figure} figure @param {Renderer[]} renderers */
function emptyPlot(models, palette, { whole, compact }, renderers) {
  const plot = new models.Plot({
    renderers: [...renderers],
    x_range: new models.DataRange1d({ renderers, range_padding: 0.05 }),
    y_range: new models.DataRange1d({ renderers, range_padding: 0.1, only_visible: true }),
    sizing_mode: "stretch_both",
    toolbar_location: null,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
    min_border: 4,
    min_border_left: 62,
    min_border_right: 14,
  });
  const x = axis(models, palette, count, { min_interval: whole ? 1 : 0, desired_num_ticks: 6 });
  const y = axis(models, palette, (size) => (size ? bytes(size, true).replace(".0", "") : "0"), {
    desired_num_ticks: compact ? 2 : 4,
  });
  plot.add_layout(x, "below");
  plot.add_layout(y, "left");
  plot.add_layout(new models.Grid({ dimension: 1, axis: y, grid_line_color: palette.grid, grid_line_alpha: 0.2 }));
  return plot;
}

/** @param {Models} models @param {Palette} palette @param {(tick: number) => string} format @param {object} ticks */
function axis(models, palette, format, ticks) {
  const formatter = new models.BasicTickFormatter();
  formatter.doFormat = (values) => values.map((value) => format(Number(value.toPrecision(12))));
  return new models.LinearAxis({
    formatter,
    ticker: new models.BasicTicker(ticks),
    axis_line_color: null,
    major_label_policy: new models.NoOverlap({ min_distance: 4 }),
    major_tick_line_color: null,
    minor_tick_line_color: null,
    major_tick_out: 0,
    major_label_text_color: palette.text,
    major_label_text_font: FONT,
    major_label_text_font_size: "11px",
  });
}

/**
 * One strip a stop, so that pointing anywhere gives one readout of all the series.
 * @param {Models} models @param {Palette} palette
 */
function hoverStrips(models, palette) {
  /** @param {number} fill_alpha */
  const strip = (fill_alpha) => new models.VStrip({ fill_color: palette.grid, fill_alpha, line_color: null });
  const strips = renderer(models, strip(0));
  strips.hover_glyph = strip(0.2);
  return strips;
}

/** @param {number[]} stops */
function stripEdges(stops) {
  const margin = 0.02 * (stops[stops.length - 1] - stops[0]);
  return {
    x0: stops.map((x, index) => (x + (stops[index - 1] ?? x - margin)) / 2),
    x1: stops.map((x, index) => (x + (stops[index + 1] ?? x + margin)) / 2),
  };
}

/**
 * @param {Models} models
 * @param {InstanceType<Models["Plot"]>} plot
 * @param {Renderer} strips
 * @param {(stop: number) => HTMLElement} describe
 */
function addTools(models, plot, strips, describe) {
  const hover = new models.HoverTool({
    renderers: [strips],
    point_policy: "follow_mouse",
    tooltips: (_, { index }) => describe(index ?? 0),
  });
  const zoom = new models.BoxZoomTool({ dimensions: "both" });
  plot.add_tools(hover, zoom);
  plot.toolbar.active_drag = zoom;
}

/** Styled inline, since it is shown inside Bokeh's shadow tree. @param {string[][]} rows */
function tooltip(rows) {
  const cells = rows.flatMap(([name, value]) => [el("span", "", name), el("b", "", value)]);
  const element = el("div", "", ...cells);
  element.style.cssText = `display: grid; grid-template-columns: auto auto; gap: 1px 12px; font: 12px ${FONT}`;
  return element;
}
