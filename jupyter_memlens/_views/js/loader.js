// Starts the view from the files that assets.py packs. It is the widget's module and the saved page's script,
// so it can import nothing itself.

/** @typedef {Record<string, string>} Files */
/** @typedef {typeof import("./widget.js") & { loadBokeh: import("./types.js").Host["loadBokeh"] }} Code */
/** @typedef {import("./types.js").WidgetModel} Model */

/** @param {BufferSource} packed @returns {Promise<Files>} */
function unpack(packed) {
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * The URL of a module whose relative imports point at other such URLs.
 * @param {string} name @param {Files} files @param {Map<string, string>} urls @returns {string}
 */
function link(name, files, urls) {
  let url = urls.get(name);
  if (!url) {
    const source = files[name].replace(/ from "\.\/(.+?)";/g, (_, other) => ` from "${link(other, files, urls)}";`);
    url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    urls.set(name, url);
  }
  return url;
}

/** @param {BufferSource} packed @returns {Promise<Code>} */
async function start(packed) {
  const files = await unpack(packed);
  const textContent = files["view.css"] + files["breakdown.css"];
  document.head.append(Object.assign(document.createElement("style"), { textContent }));
  const code = await import(link("widget.js", files, new Map()));
  return { ...code, loadBokeh: code.bokehLoader(() => Promise.resolve(files["bokeh.min.js"])) };
}

export async function showPage() {
  /** @param {string} id */
  const text = (id) => document.getElementById(id)?.textContent ?? "";
  const { mount, loadBokeh } = await start(Uint8Array.from(atob(text("memlens-assets")), (c) => c.charCodeAt(0)));
  const main = document.createElement("main");
  document.querySelector("main")?.replaceWith(main);
  mount(main, { loadBokeh }).show(JSON.parse(text("memlens-report")));
}

/**
 * Every widget evaluates this module anew, so the started code is kept on the model that they share.
 * @param {Model} model @returns {Promise<Code>}
 */
async function sharedCode(model) {
  const shared = await model.widget_manager.get_model(String(model.get("shared")).replace("IPY_MODEL_", ""));
  shared.memlens ??= start(/** @type {BufferSource} */ (shared.get("packed")));
  return /** @type {Promise<Code>} */ (shared.memlens);
}

/** anywidget calls this once for each model. A kernel has one live widget, which shows each of its runs in turn. */
export default function widget() {
  /** @type {HTMLElement | undefined} */
  let own;
  /** @type {{ standIn: string, view: ReturnType<Code["takeOver"]> } | undefined} */
  let live;

  /** It takes over only now that an update has shown that updates reach it. @param {Model} model */
  async function update(model) {
    const hasPlace = () => own || document.getElementsByClassName(String(model.get("stand_in"))).length > 0;
    if (!live && !hasPlace()) return; // the extension is showing the run
    const { takeOver, loadBokeh } = await sharedCode(model);
    const [standIn, report] = [String(model.get("stand_in")), String(model.get("report"))];
    if (live && (live.standIn !== standIn || !report)) {
      live.view.dispose();
      live = undefined;
    }
    if (report && hasPlace()) live ??= { standIn, view: takeOver(model, own, loadBokeh) };
    live?.view.show(JSON.parse(report));
  }

  /** @param {{ model: Model }} widget */
  function initialize({ model }) {
    model.on("change:report", () => model.get("stand_in") && void update(model));
  }

  /** @param {{ model: Model, el: HTMLElement }} widget */
  async function render({ model, el }) {
    if (model.get("stand_in")) {
      own = el;
      return () => own === el && (own = undefined);
    }
    const { mount, loadBokeh } = await sharedCode(model);
    const view = mount(el, { loadBokeh });
    const show = () => view.show(JSON.parse(String(model.get("report"))));
    model.on("change:report", show);
    show();
    return view.dispose;
  }
  return { initialize, render };
}
