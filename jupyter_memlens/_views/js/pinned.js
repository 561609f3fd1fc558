// A place at the top of a JupyterLab output area that clear_output() does not reach.

/**
 * The area counts its children to place an output, so this row has to be the last. The style sheet shows it first.
 * @param {HTMLElement} element @param {Element} area @returns {HTMLElement} the row, which the caller removes
 */
export function pin(element, area) {
  /** @param {string} className */
  const div = (className) => Object.assign(document.createElement("div"), { className });
  const [row, output] = [div("jp-OutputArea-child ml-pinned"), div("jp-OutputArea-output")];
  output.append(element);
  row.append(div("jp-OutputPrompt jp-OutputArea-prompt"), output);
  area.append(row);
  return row;
}
