// The view inside a widget, for front ends without the extension.

import { pin } from "./pinned.js";
import { fetchReport, MIME_TYPE } from "./recovery.js";
import { mount } from "./view.js";

export { bokehLoader, mount } from "./view.js";

/** @import { Host, WidgetModel } from "./types.js" */

const ENDED = ["autorestarting", "restarting", "dead"];

/**
 * Shows one live run in the place of the static HTML that stands in for it.
 * @param {WidgetModel} model @param {HTMLElement | undefined} own the widget's element, if it has not been cleared
 * @param {Host["loadBokeh"]} loadBokeh
 */
export function takeOver({ widget_manager: manager, get }, own, loadBokeh) {
  const standIns = document.getElementsByClassName(String(get("stand_in")));
  const area = (standIns[0] ?? own)?.closest(".jp-OutputArea");
  const kernel = manager.kernel ?? manager.context?.sessionContext?.session?.kernel; // ipywidgets 8, 7
  const element = document.createElement("div");
  const place = area ? pin(element, area) : element;
  if (!area) own?.append(element);
  const view = mount(element, {
    loadBokeh,
    stop: kernel?.interrupt?.bind(kernel),
    recover: async (run) => view.show((await fetchReport(kernel, run))[MIME_TYPE]),
  });

  // A busy kernel cannot hear that the widget works, so it keeps sending the HTML as well. Drop it before it is drawn.
  const drop = () => element.isConnected && [...standIns].forEach((standIn) => standIn.remove());
  const dropping = new MutationObserver(drop);
  dropping.observe(area ?? document.body, { childList: true, subtree: true });
  drop();

  const rerunning = new MutationObserver(dispose);
  /** @param {unknown} _ @param {string} status */
  function onStatus(_, status) {
    if (!ENDED.includes(status)) return;
    kernel?.statusChanged?.disconnect(onStatus);
    view.lose("died");
    if (area) rerunning.observe(area, { childList: true }); // no kernel is left to take the view away
  }
  kernel?.statusChanged?.connect(onStatus);

  function dispose() {
    kernel?.statusChanged?.disconnect(onStatus);
    for (const observer of [dropping, rerunning]) observer.disconnect();
    view.dispose();
    place.remove();
  }
  return { show: view.show, dispose };
}
