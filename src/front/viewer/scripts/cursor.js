// Reviewing from the keyboard. The cursor is the focus, on a line's number.

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/**
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {HTMLElement[]} Those that are not folded away.
 */
function visible(selector, within = document) {
  return /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]).filter((it) => it.checkVisibility());
}

/** @returns {HTMLElement | null} The row that has the cursor. */
function cursorRow() {
  return document.activeElement?.matches("th[data-line]") ? document.activeElement.parentElement : null;
}

/** @returns {number} Where the part of the page begins that is being read. */
function readingTop() {
  return Math.max(main.getBoundingClientRect().top, 0);
}

/** @returns {Element | undefined} The file that has the focus if that is in view, and else the first that is. */
function currentFile() {
  const isInView = (/** @type {Element} */ file) => file.getBoundingClientRect().bottom > readingTop() + 20;
  const focused = document.activeElement?.closest("section.file");
  return focused && isInView(focused) ? focused : visible("section.file").find(isInView);
}

/**
 * @param {HTMLElement} row
 * @returns {boolean}
 */
function startsChange(row) {
  const above = /** @type {HTMLElement | null} */ (row.previousElementSibling);
  return "hunk" in row.dataset && above?.dataset.hunk !== row.dataset.hunk;
}

/**
 * Puts the cursor on the next row of some kind, or with -1 on the one before.
 * @param {1 | -1} direction
 * @param {(row: HTMLElement) => boolean} isWanted
 * @returns {void}
 */
function move(direction, isWanted) {
  const rows = visible("tr:has(> th[data-line])", main);
  const from = cursorRow()?.getBoundingClientRect().top ?? readingTop();
  const ahead = rows.filter((row) => direction * (row.getBoundingClientRect().top - from) > 1 && isWanted(row));
  const row = ahead.at(direction > 0 ? 0 : -1);
  const cell = row && visible("th[data-line]", row).at(-1);
  if (!cell) return void visible("main [data-load]")[0]?.scrollIntoView({ block: "nearest" });
  cell.tabIndex = -1;
  cell.focus({ preventScroll: true });
  cell.scrollIntoView({ block: "center" });
}

/** @returns {void} */
function undo() {
  const row = cursorRow();
  const ofHunk = row && "hunk" in row.dataset && row.parentElement?.querySelector(`[data-hunk="${row.dataset.hunk}"] .hunk`);
  const button = /** @type {HTMLElement | null | undefined} */ (ofHunk || currentFile()?.querySelector("h2 .undo"));
  if (button?.checkVisibility()) button.click();
}

/**
 * @param {string} selector
 * @returns {() => void}
 */
function clicking(selector) {
  return () => visible(selector)[0]?.click();
}

/** @type {Record<string, () => void>} */
const ANYWHERE = {
  "]": () => move(1, startsChange),
  "[": () => move(-1, startsChange),
  u: undo,
  v: () => /** @type {HTMLElement | null | undefined} */ (currentFile()?.querySelector(".seen"))?.click(),
  V: clicking("#seen"),
  y: clicking("#comments button"),
  r: clicking("#report .primary, #losses .primary"),
  w: clicking("#rewind"),
  g: clicking(".brand"),
};

/** @type {Record<string, () => void>} */
const ON_A_LINE = {
  ArrowDown: () => move(1, () => true),
  ArrowUp: () => move(-1, () => true),
  Enter: () => /** @type {HTMLElement} */ (document.activeElement).click(),
  Escape: () => main.focus({ preventScroll: true }),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isTyping = target instanceof Element && target.matches("input:not([type=checkbox]), textarea");
  // Many keyboards need AltGr or Option for brackets.
  const isShortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(key));
  if (isTyping || isShortcut || document.querySelector("dialog[open]")) return;
  if ("np".includes(key)) main.focus({ preventScroll: true });
  const act = ANYWHERE[key] ?? (cursorRow() ? ON_A_LINE[key] : undefined);
  if (!act) return;
  event.preventDefault();
  act();
});
