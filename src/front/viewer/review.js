// Keeps the reader's place, and carries a review: previews and their actions, marks, and comments on lines.
// All markup comes from the server, which has escaped it.

/**
 * @typedef {object} LineComment
 * @property {string} path
 * @property {number} line
 * @property {boolean} isOld Whether the line is counted in the file as it was before the change.
 * @property {string} code
 * @property {string} text
 */

const NARROW = "(max-width: 800px)";
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("#dialog"));
const copyComments = /** @type {HTMLButtonElement} */ (document.querySelector("#comments"));
const toast = /** @type {HTMLOutputElement} */ (document.querySelector("#copied"));
const commentsKey = `comments-${document.body.dataset.timeline}`;

/**
 * The file that was chosen in the list. It stays at the top while those above it load.
 * @type {string | undefined}
 */
let chosenFile;

/** Where the reader last was. The page may be too short for it until its files have loaded. */
let formerPlace = 0;

/**
 * Gives the opening page the URL of what it shows, and goes back to where the reader was.
 * @returns {void}
 */
function takePlace() {
  const shown = new URL(document.body.dataset.shown ?? location.href, location.href);
  if (matchMedia(NARROW).matches && document.querySelector(".diff.split")) {
    shown.searchParams.set("layout", "unified");
    location.replace(shown);
  } else if (!("empty" in document.body.dataset)) {
    history.replaceState(history.state, "", shown + location.hash);
  }
  main.focus({ preventScroll: true });
  formerPlace = Number(sessionStorage.getItem(location.search));
  main.scrollTop = formerPlace;
}

/**
 * Shows the server's answer in the dialog.
 * @param {string} url
 * @param {"GET" | "POST"} method
 * @returns {Promise<void>}
 */
async function ask(url, method) {
  dialog.querySelectorAll("button").forEach((button) => (button.disabled = true));
  try {
    const response = await fetch(url, { method });
    if (!response.ok) throw new Error(await response.text());
    dialog.innerHTML = await response.text();
  } catch (error) {
    dialog.textContent = `No answer, so see \`wipsnap list\` for what was done. ${error}`;
  }
  dialog.showModal();
}

/**
 * Stores a mark, and takes the tick back if that fails.
 * @param {HTMLInputElement} box
 * @returns {Promise<void>}
 */
async function mark(box) {
  const url = (box.checked ? box.dataset.see : box.dataset.unsee) ?? "";
  const response = await fetch(url, { method: "POST" }).catch(() => undefined);
  if (!response?.ok) box.checked = !box.checked;
  box.dataset.stored = String(box.checked);
}

/** @returns {LineComment[]} */
function comments() {
  return JSON.parse(localStorage.getItem(commentsKey) ?? "[]");
}

/**
 * @param {LineComment} a
 * @param {LineComment} b
 * @returns {boolean}
 */
function isOnSameLine(a, b) {
  return a.path === b.path && a.line === b.line && a.isOld === b.isOld && a.code === b.code;
}

/**
 * @param {LineComment[]} all
 * @returns {void}
 */
function keepComments(all) {
  localStorage.setItem(commentsKey, JSON.stringify(all));
  copyComments.textContent = `Copy ${all.length} ${all.length === 1 ? "comment" : "comments"} as a prompt`;
  copyComments.hidden = all.length === 0;
}

/**
 * An empty comment on the line whose number is in `cell`.
 * @param {HTMLElement} cell
 * @returns {LineComment}
 */
function commentAt(cell) {
  const code = /** @type {HTMLElement} */ (cell.parentElement?.querySelectorAll("td:not(.origin)")[cell.matches(".split th:nth-child(3)") ? 1 : 0]);
  const path = /** @type {HTMLElement} */ (cell.closest("[data-path]")).dataset.path ?? "";
  return { path, line: Number(cell.dataset.line), isOld: "old" in cell.dataset, code: code.textContent?.trim() ?? "", text: "" };
}

/**
 * Opens a field for a comment below the line whose number is in `cell`.
 * @param {HTMLElement} cell
 * @returns {HTMLTextAreaElement}
 */
function openComment(cell) {
  const place = commentAt(cell);
  const field = document.createElement("textarea");
  field.placeholder = `A comment on line ${place.line}, for the agent`;
  field.value = comments().find((other) => isOnSameLine(other, place))?.text ?? "";
  field.addEventListener("input", () => {
    const others = comments().filter((other) => !isOnSameLine(other, place));
    keepComments(field.value.trim() ? [...others, { ...place, text: field.value.trim() }] : others);
  });
  field.addEventListener("blur", () => {
    if (field.value.trim()) return;
    field.remove();
    delete cell.dataset.commented;
  });
  cell.dataset.commented = "";
  cell.parentElement?.querySelector(cell.matches(".split th:nth-child(1)") ? "td" : "td:last-child")?.append(field);
  return field;
}

/**
 * Shows the comments on lines that have just arrived.
 * @returns {void}
 */
function showComments() {
  const all = comments();
  for (const line of new Set(all.map((comment) => comment.line))) {
    for (const cell of main.querySelectorAll(`th[data-line="${line}"]:not([data-commented])`)) {
      if (cell instanceof HTMLElement && all.some((comment) => isOnSameLine(comment, commentAt(cell)))) openComment(cell);
    }
  }
  keepComments(all);
}

/**
 * Puts the comments on the clipboard. They are gone once that has worked.
 * @returns {Promise<void>}
 */
async function copyPrompt() {
  const sorted = comments().sort((a, b) => a.path.localeCompare(b.path) || a.line - b.line);
  const items = sorted.map((it) => `${it.path}:${it.line}${it.isOld ? " (before your change)" : ""}\n> ${it.code.slice(0, 200)}\n${it.text}`);
  const prompt = ["Please address these review comments.", ...items].join("\n\n");
  const isCopied = await navigator.clipboard?.writeText(prompt).then(() => true, () => false);
  toast.textContent = `${isCopied ? "Copied:\n" : ""}${prompt}`;
  if (!isCopied) return;
  keepComments([]);
  main.querySelectorAll("textarea").forEach((field) => field.remove());
  main.querySelectorAll("[data-commented]").forEach((cell) => cell.removeAttribute("data-commented"));
}

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const { preview, apply, line } = target.dataset;
  if (!toast.contains(target)) toast.textContent = "";
  if (preview) ask(preview, "GET");
  if (apply) ask(apply, "POST");
  if ("close" in target.dataset) dialog.close();
  if (line && !("commented" in target.dataset)) openComment(target).focus();
  if (target === copyComments) copyPrompt();
  chosenFile = target.closest(".tree a[href^='#']")?.getAttribute("href") ?? undefined;
});

addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.dataset.see) mark(target);
});

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !(event.target instanceof HTMLElement) || !event.target.matches("#filter, textarea")) return;
  event.preventDefault();
  main.focus({ preventScroll: true });
});

addEventListener("replaced", () => {
  if (chosenFile) document.querySelector(chosenFile)?.scrollIntoView();
  else if (formerPlace) main.scrollTop = formerPlace;
  showComments();
});

for (const takeover of ["wheel", "keydown", "touchstart", "pointerdown"]) {
  addEventListener(takeover, () => ([chosenFile, formerPlace] = [undefined, 0]));
}
addEventListener("pagehide", () => sessionStorage.setItem(location.search, String(main.scrollTop)));

takePlace();
showComments();
