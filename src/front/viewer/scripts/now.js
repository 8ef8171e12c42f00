// Keeps asking what is true now, and shows that around what the page is pinned to.

/**
 * @typedef {{ isSeen: boolean, isUndone: boolean, undoneHunks: number[] }} FileMarks
 * @typedef {{ isSeen: boolean, isUndone: boolean, files: Record<string, FileMarks> }} Marks
 * @typedef {{ pulse: string, pieces: string[], marks: Marks }} Now
 */

const PAUSE_MS = 1000;
const page = document.body.dataset;
const offline = /** @type {HTMLElement} */ (document.querySelector("#offline"));

/** @type {Now} */
let now = { pulse: "", pieces: [], marks: JSON.parse(page.marks ?? "") };

/** Counts the questions, so that an answer which another has overtaken is dropped. */
let asked = 0;

/**
 * @param {Element | null} box
 * @param {boolean} isSeen
 * @returns {void}
 */
function tick(box, isSeen) {
  if (box instanceof HTMLInputElement && !box.ariaBusy) box.checked = isSeen;
}

/** @returns {void} */
function showMarks() {
  const { isSeen, isUndone, files } = now.marks;
  tick(document.querySelector("#seen"), isSeen);
  document.querySelector("main")?.classList.toggle("all-undone", isUndone);
  for (const section of document.querySelectorAll("section.file")) {
    const marks = files[section.id.replace("file-", "")];
    tick(section.querySelector(".seen"), marks?.isSeen ?? false);
    section.classList.toggle("undone", marks?.isUndone ?? false);
    section.querySelectorAll("tr.undone").forEach((row) => row.classList.remove("undone"));
    for (const hunk of marks?.undoneHunks ?? []) {
      section.querySelectorAll(`tr[data-hunk="${hunk}"]`).forEach((row) => row.classList.add("undone"));
    }
  }
  dispatchEvent(new CustomEvent("marks", { detail: now.marks }));
}

/**
 * @param {Now} next
 * @returns {void}
 */
function show(next) {
  const changed = next.pieces.filter((piece) => !now.pieces.includes(piece));
  now = next;
  for (const piece of changed) {
    const template = document.createElement("template");
    template.innerHTML = piece;
    dispatchEvent(new CustomEvent("piece", { detail: template.content.firstElementChild }));
  }
  showMarks();
  if ("empty" in page && document.querySelector("#news:not([hidden])")) location.reload();
}

/** @returns {Promise<void>} */
async function refresh() {
  const own = ++asked;
  const response = await fetch(`${page.now}&pulse=${now.pulse}`).catch(() => undefined);
  const next = response?.status === 200 ? await response.json().catch(() => undefined) : undefined;
  offline.hidden = response?.ok ?? false;
  if (own !== asked) return;
  if (next) show(next);
  document.body.ariaBusy = null;
}

/** @returns {Promise<void>} */
async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, PAUSE_MS);
}

// What was true before an action must not be shown again after it.
addEventListener("change", () => asked++);
addEventListener("changed", () => {
  document.body.ariaBusy = "true";
  refresh();
});
addEventListener("replaced", () => document.body.ariaBusy || showMarks());

showMarks();
document.body.ariaBusy = "true";
follow();
