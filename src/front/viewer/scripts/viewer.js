// Fetches what the page put off, and answers the keyboard.
// All markup comes from the server, which has escaped it.
"use strict";

const root = document.documentElement;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Before the first paint, so that the page does not flash.
root.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearView.unobserve(target);
      load(target, target.dataset.load);
    }
  },
  { rootMargin: "600px", scrollMargin: "600px" },
);

function placeIn(timeline) {
  const top = (link) => link.getBoundingClientRect().top;
  const twin = (link, within) => all("a", within).find((other) => other.href === link?.href);
  const anchor = all("a.entry", timeline).find((link) => top(link) >= top(timeline));
  const [offset, focused, scrollTop] = [anchor && top(anchor), timeline.querySelector(":focus"), timeline.scrollTop];
  return (next) => {
    next.scrollTop = scrollTop;
    if (twin(anchor, next)) next.scrollTop += top(twin(anchor, next)) - offset;
    twin(focused, next)?.focus({ preventScroll: true });
  };
}

function replace(element, ...replacements) {
  const keepPlace = element.id === "timeline" && placeIn(element);
  element.replaceWith(...replacements);
  if (keepPlace) keepPlace(one("#timeline"));
  dispatchEvent(new Event("replaced"));
  for (const slot of all("[data-counts-of]:empty")) {
    const counts = one(`#${slot.dataset.countsOf} h2 .counts`);
    if (counts) slot.append(counts.cloneNode(true));
  }
  all("[data-load]").forEach((waiting) => nearView.observe(waiting));
}

async function load(element, url) {
  delete element.dataset.load;
  element.ariaBusy = "true";
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(await response.text());
    const template = document.createElement("template");
    template.innerHTML = await response.text();
    replace(element, template.content);
  } catch (error) {
    element.ariaBusy = null;
    const cause = error instanceof TypeError ? "the viewer has stopped. Start `wipsnap ui` again." : error.message;
    (one(".waiting, td[colspan]", element) ?? element).append(` Failed: ${cause}`);
  }
}

async function copy(button) {
  const copied = await navigator.clipboard?.writeText(button.dataset.copy).then(() => true, () => false);
  if (!button.closest("dialog")) one("#copied").textContent = `${copied ? "Copied: " : ""}${button.dataset.copy}`;
  else if (copied) button.textContent = "Copied";
}

function moveToEntry(step) {
  const links = all("#timeline a.entry, #timeline a.prompt");
  const current = links.findIndex((link) => link.hasAttribute("aria-current"));
  links[current < 0 ? links.length - 1 : current + step]?.click();
}

function moveToFile(step) {
  const top = Math.max(one("main").getBoundingClientRect().top, 0);
  const offset = (file) => step * (file.getBoundingClientRect().top - top);
  const ahead = all("section.file").filter((file) => offset(file) > 20);
  ahead.at(step > 0 ? 0 : -1)?.scrollIntoView();
}

const KEYS = {
  j: () => moveToEntry(1),
  k: () => moveToEntry(-1),
  n: () => moveToFile(1),
  p: () => moveToFile(-1),
  s: () => one(":is(#split, #unified):not([aria-current])")?.click(),
  f: () => one(":is(#compact, #full):not([aria-current])")?.click(),
  c: () => all("[data-copy]").find((button) => button.checkVisibility())?.click(),
  t: switchTheme,
  "/": () => one("#filter").focus(),
  "?": () => one("#keys").toggleAttribute("open"),
};

addEventListener("keydown", (event) => {
  if (event.key === "Escape") all(".menu[open]").forEach((menu) => (menu.open = false));
  if (one("dialog[open]")) return;
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), textarea") || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});

addEventListener("click", ({ target }) => {
  all(".menu[open]").forEach((menu) => (menu.open = menu.contains(target)));
  if (target.id === "theme") switchTheme();
  if (target.dataset.copy) copy(target);
  if (target.dataset.expand) load(target.closest("tr"), target.dataset.expand);
});

addEventListener("piece", ({ detail }) => replace(document.getElementById(detail.id), detail));
addEventListener("needed", ({ detail }) => load(detail, detail.dataset.load));

addEventListener("pagehide", () => sessionStorage.setItem("scroll", one("#timeline").scrollTop));

addEventListener("DOMContentLoaded", () => {
  const timeline = one("#timeline");
  const isFollowing = "following" in document.body.dataset;
  timeline.scrollTop = (!isFollowing && sessionStorage.getItem("scroll")) || timeline.scrollHeight;
  one("[aria-current]", timeline)?.scrollIntoView({ block: "nearest" });
  all("[data-load]").forEach((waiting) => nearView.observe(waiting));
});
