// Previews, their actions, and marks. All markup comes from the server, which has escaped it.

const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("#dialog"));
const toast = /** @type {HTMLOutputElement} */ (document.querySelector("#copied"));
const STOPPED = "The viewer has stopped. Start `wipsnap ui` again";

/**
 * Shows the server's answer in the dialog.
 * @param {string} url
 * @param {"GET" | "POST"} method
 * @returns {Promise<void>}
 */
async function ask(url, method) {
  dialog.querySelectorAll("button").forEach((button) => (button.disabled = true));
  const response = await fetch(url, { method }).catch(() => undefined);
  const answer = await response?.text();
  if (response?.ok) dialog.innerHTML = answer ?? "";
  else showFailure(answer ?? (method === "GET" ? `${STOPPED}.` : `${STOPPED}; \`wipsnap list\` shows whether this was done.`));
  dialog.showModal();
  /** @type {HTMLElement | null} */ (dialog.querySelector("[autofocus]") ?? dialog.querySelector("[data-close]"))?.focus();
  if (method === "POST") dispatchEvent(new Event("changed"));
}

/**
 * @param {string} message
 * @returns {void}
 */
function showFailure(message) {
  dialog.innerHTML = `<div class="said"><p class="notice"></p></div><div class="buttons"><button data-close>Close</button></div>`;
  dialog.querySelector(".notice")?.append(message);
}

/**
 * Stores a mark, and takes the tick back if that fails.
 * @param {HTMLInputElement} box
 * @returns {Promise<void>}
 */
async function mark(box) {
  box.ariaBusy = "true";
  const response = await fetch((box.checked ? box.dataset.see : box.dataset.unsee) ?? "", { method: "POST" }).catch(() => undefined);
  if (!response?.ok) {
    box.checked = !box.checked;
    toast.textContent = (await response?.text()) ?? `${STOPPED}.`;
  }
  box.ariaBusy = null;
  dispatchEvent(new Event("changed"));
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const { preview, apply } = target.dataset;
  if (!toast.contains(target)) toast.textContent = "";
  if (preview) ask(preview, "GET");
  if (apply) ask(apply, "POST");
  if ("close" in target.dataset) dialog.close();
});

addEventListener("keydown", ({ key }) => {
  if (key === "Escape") toast.textContent = "";
});

addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.dataset.see) mark(target);
});
