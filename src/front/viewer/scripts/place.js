// Keeps the reader's place while the page fills in: the file that was chosen, what was searched for, or where they were.

const narrow = matchMedia("(max-width: 800px)");
const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/**
 * What stays in view while that above it loads, as a selector.
 * @type {string | undefined}
 */
let anchor;

/** Where the reader last was. The page may be too short for it until its files have loaded. */
let formerPlace = 0;

/** The page has opened on a search, and the reader has not taken over. */
let isSeeking = false;

/** @returns {URL} The URL of what the page shows, which the opening page does not have by itself. */
function shownUrl() {
  return new URL(document.body.dataset.shown ?? location.href, location.href);
}

/**
 * Two columns of code do not fit a phone.
 * @returns {boolean} Whether the page is being left.
 */
function fitLayout() {
  if (!narrow.matches || !document.querySelector("#unified:not([aria-current])")) return false;
  const url = shownUrl();
  url.searchParams.set("layout", "unified");
  location.replace(url);
  return true;
}

/**
 * Loads the first file with a hit until that is there, and shows it.
 * @returns {void}
 */
function seek() {
  const file = main.querySelector("[data-has-hit]");
  const hit = file?.querySelector(".diff .hit");
  const rest = file?.matches("[data-load]") ? file : file?.querySelector("[data-load]");
  if (hit) hit.scrollIntoView({ block: "center" });
  else if (rest) dispatchEvent(new CustomEvent("needed", { detail: rest }));
}

/** @returns {void} */
function keepPlace() {
  if (anchor) document.querySelector(anchor)?.scrollIntoView();
  else if (formerPlace) main.scrollTop = formerPlace;
  else if (isSeeking) seek();
}

addEventListener("click", ({ target }) => {
  anchor = (target instanceof Element && target.closest(".tree a[href^='#']")?.getAttribute("href")) || undefined;
});

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !(event.target instanceof HTMLElement) || !event.target.matches("#filter")) return;
  event.preventDefault();
  main.focus({ preventScroll: true });
});

for (const takeover of ["wheel", "keydown", "touchstart", "pointerdown"]) {
  addEventListener(takeover, () => ([anchor, formerPlace, isSeeking] = [undefined, 0, false]));
}
addEventListener("replaced", keepPlace);
addEventListener("pagehide", () => sessionStorage.setItem(location.search, String(main.scrollTop)));
narrow.addEventListener("change", fitLayout);

if (!fitLayout() && !("empty" in document.body.dataset)) history.replaceState(history.state, "", shownUrl() + location.hash);
main.focus({ preventScroll: true });
formerPlace = Number(sessionStorage.getItem(location.search));
isSeeking = shownUrl().searchParams.has("q");
keepPlace();
