// Starts the view from the files that assets.py packs. It is the widget's module and the saved page's script,
// so it can import nothing itself.

/** @typedef {Record<string, string>} Files */
/** @typedef {{ mount: typeof import("./view.js").mount, loadBokeh: import("./types.js").Host["loadBokeh"] }} Code */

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
  const { mount, bokehLoader } = await import(link("view.js", files, new Map()));
  return { mount, loadBokeh: bokehLoader(() => Promise.resolve(files["bokeh.min.js"])) };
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
 * @param {import("./types.js").WidgetModel} model @returns {Promise<Code>}
 */
async function sharedCode(model) {
  const shared = await model.widget_manager.get_model(String(model.get("shared")).replace("IPY_MODEL_", ""));
  shared.memlens ??= start(/** @type {BufferSource} */ (shared.get("packed")));
  return /** @type {Promise<Code>} */ (shared.memlens);
}

/**
 * A busy kernel cannot hear that the widget works, so it keeps sending static HTML as well. Drop it before it is drawn.
 * @param {string} className
 */
function dropStandIns(className) {
  const found = document.getElementsByClassName(className);
  const drop = () => [...found].forEach((element) => element.remove());
  const observer = new MutationObserver(drop);
  observer.observe(document.body, { childList: true, subtree: true });
  drop();
  return observer;
}

/** @param {{ model: import("./types.js").WidgetModel, el: HTMLElement }} widget */
async function render({ model, el }) {
  const { mount, loadBokeh } = await sharedCode(model);
  const manager = model.widget_manager;
  const kernel = manager.kernel ?? manager.context?.sessionContext?.session?.kernel; // ipywidgets 8, 7
  const standIn = String(model.get("stand_in"));
  /** @type {ReturnType<typeof mount> | undefined} */
  let view;
  /** @type {MutationObserver | undefined} */
  let observer;
  function show() {
    view ??= mount(el, { loadBokeh, stop: kernel?.interrupt?.bind(kernel) });
    view.show(JSON.parse(String(model.get("report"))));
    if (standIn) observer ??= dropStandIns(standIn);
  }
  model.on("change:report", show);
  // A live widget takes over only once an update has shown that updates reach it.
  if (!standIn) show();
  return () => {
    observer?.disconnect();
    view?.dispose();
  };
}

export default { render };
