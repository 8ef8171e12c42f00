// Comments on lines. The server keeps them, and makes the prompt of them.

/** @typedef {{ line: number, isOld: boolean, text: string }} LineComment */

const toast = /** @type {HTMLOutputElement} */ (document.querySelector("#copied"));

/** Writes go one after the other, so that the last text stays. */
let saved = Promise.resolve();

/**
 * The field of each line number that has one.
 * @type {WeakMap<Element, HTMLTextAreaElement>}
 */
const fields = new WeakMap();

/**
 * @param {HTMLTextAreaElement} field
 * @param {string} url
 * @returns {void}
 */
function save(field, url) {
  if ("queued" in field.dataset) return;
  Object.assign(field.dataset, { queued: "", unsaved: "" });
  saved = saved.then(async () => {
    delete field.dataset.queued;
    const response = await fetch(url, { method: "POST", body: field.value, keepalive: true }).catch(() => undefined);
    if (!response?.ok) toast.textContent = `That comment was not kept: ${(await response?.text()) ?? "the viewer has stopped."}`;
    else if (!("queued" in field.dataset)) delete field.dataset.unsaved;
    dispatchEvent(new Event("changed"));
  });
}

/**
 * The field below the line whose number is in `cell`. It is made if there is none.
 * @param {HTMLElement} cell
 * @returns {HTMLTextAreaElement}
 */
function fieldAt(cell) {
  const known = fields.get(cell);
  if (known?.isConnected) return known;
  const field = document.createElement("textarea");
  const file = /** @type {HTMLElement} */ (cell.closest("[data-comment]"));
  const url = `${file.dataset.comment}&line=${cell.dataset.line}&old=${"old" in cell.dataset}`;
  field.placeholder = field.ariaLabel = `A comment on line ${cell.dataset.line}, for the agent`;
  field.addEventListener("input", () => save(field, url));
  field.addEventListener("blur", () => field.value.trim() || setTimeout(() => field.remove()));
  field.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    cell.tabIndex = -1;
    cell.focus();
  });
  cell.parentElement?.querySelector(cell.matches(".split th:nth-child(1)") ? "td" : "td:last-child")?.append(field);
  fields.set(cell, field);
  return field;
}

/**
 * Shows the comments that the server has, and no others but those that are being written.
 * @param {Record<string, { comments: LineComment[] }>} files
 * @returns {void}
 */
function show(files) {
  const wanted = new Map();
  for (const [number, { comments }] of Object.entries(files)) {
    for (const { line, isOld, text } of comments) {
      const cell = document.querySelector(`#file-${number} th[data-line="${line}"]${isOld ? "[data-old]" : ":not([data-old])"}`);
      if (cell instanceof HTMLElement) wanted.set(fieldAt(cell), text);
    }
  }
  for (const field of document.querySelectorAll("main textarea:not(:focus, [data-unsaved])")) {
    if (!wanted.has(field)) field.remove();
    else if (field instanceof HTMLTextAreaElement) field.value = wanted.get(field);
  }
}

/**
 * Puts a session's comments on the clipboard. They are gone once that has worked.
 * @param {DOMStringMap} urls
 * @returns {Promise<void>}
 */
async function copyPrompt({ prompt, handOver }) {
  await saved;
  const response = await fetch(prompt ?? "").catch(() => undefined);
  const text = (await response?.text()) ?? "The viewer has stopped. Start `wipsnap ui` again; the comments are kept.";
  const isCopied = response?.ok && (await navigator.clipboard?.writeText(text).then(() => true, () => false));
  toast.textContent = `${isCopied ? "Copied:\n" : ""}${text}`;
  if (isCopied) await fetch(handOver ?? "", { method: "POST" }).catch(() => undefined);
  dispatchEvent(new Event("changed"));
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const button = target.closest("[data-prompt]");
  if (button instanceof HTMLElement) copyPrompt(button.dataset);
  if (target.dataset.line) fieldAt(target).focus();
});

addEventListener("marks", (event) => show(/** @type {CustomEvent} */ (event).detail.files));
