// What a live output has to say once its kernel has died, for exports and for front ends without the extension.

import type { IMimeBundle } from "@jupyterlab/nbformat";

import { WORDS } from "../../jupyter_memlens/_views/js/recovery.js";

const { label, ending } = WORDS.died;
const HINT = "To get the report back, run %load_ext jupyter_memlens and then %memlens last.";

export function afterDeath(data: IMimeBundle): IMimeBundle {
  const told: IMimeBundle = { ...data, "text/plain": `${label}  ${ending} ${HINT}` };
  if (!data["text/html"]) return told;
  const { body } = new DOMParser().parseFromString([data["text/html"]].flat().join(""), "text/html");
  body.querySelector(".memlens-label")?.replaceChildren(label);
  body.querySelector(".memlens-outlook")?.remove();
  body.querySelector(".memlens-if-killed")?.replaceChildren(`${ending} ${HINT}`);
  // eslint-disable-next-line no-restricted-properties -- it is only read, and the document is never shown
  return { ...told, "text/html": body.innerHTML };
}
