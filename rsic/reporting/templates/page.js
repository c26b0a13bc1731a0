"use strict";
const orders = new Map();

function sort(table) {
  const [column, sign] = orders.get(table.id);
  const key = (row) => row.cells[column].dataset.value ?? row.cells[column].textContent.trim();
  const rows = [...table.tBodies[0].rows].sort((a, b) => {
    const [x, y] = [key(a), key(b)];
    if (!x || !y) return !x - !y; // empty cells stay last
    return sign * (isNaN(x - y) ? x.localeCompare(y, "en", { numeric: true }) : x - y);
  });
  table.tBodies[0].append(...rows);
  for (const cell of table.tHead.rows[0].cells) {
    cell.ariaSort = cell.cellIndex !== column ? null : sign > 0 ? "ascending" : "descending";
  }
}

document.addEventListener("click", ({ target }) => {
  const header = target.closest("th button")?.parentElement;
  if (!header) return;
  const table = header.closest("table");
  const [column, sign] = orders.get(table.id) ?? [];
  orders.set(table.id, [header.cellIndex, column === header.cellIndex ? -sign : header.matches(".text") ? 1 : -1]);
  sort(table);
});

function hintAtOverflow() {
  for (const box of document.querySelectorAll(".scroll")) {
    box.classList.toggle("overflows", box.scrollWidth > box.clientWidth + 1);
  }
}

// Returns a function that gives the focus to the same control in the new page.
function rememberFocus() {
  const focused = document.activeElement;
  const within = focused.closest("main [id]") ?? document.querySelector("main");
  const place = [...within.querySelectorAll(focused.tagName)].indexOf(focused);
  return () => {
    const again = within.id ? document.getElementById(within.id) : document.querySelector("main");
    (focused === within ? again : again?.querySelectorAll(focused.tagName)[place])?.focus({ preventScroll: true });
  };
}

// The new page keeps the reader's sort order, open sections, ticks, scroll positions and keyboard focus.
function replace(main) {
  const kept = [...document.querySelectorAll("details[id], .scroll[id], input[id]")];
  const states = kept.map(({ id, open, checked, scrollLeft, scrollTop }) => [id, { open, checked, scrollLeft, scrollTop }]);
  const [{ scrollX, scrollY }, restoreFocus] = [window, rememberFocus()];
  document.querySelector("main").replaceWith(main);
  for (const [id, state] of states) Object.assign(document.getElementById(id) ?? {}, state);
  for (const id of orders.keys()) if (document.getElementById(id)) sort(document.getElementById(id));
  hintAtOverflow();
  restoreFocus();
  window.scrollTo(scrollX, scrollY);
}

// An update would remove the selection before the reader can copy it.
const isPaused = () => !getSelection().isCollapsed;

async function follow(shown) {
  try {
    if (!document.hidden && !isPaused()) {
      const response = await fetch(location.pathname + location.search);
      const [text, tag] = [await response.text(), response.headers.get("ETag")];
      if (tag !== shown && !isPaused()) {
        replace(new DOMParser().parseFromString(text, "text/html").querySelector("main"));
        shown = tag;
      }
      document.getElementById("lost").hidden = true;
    }
  } catch {
    document.getElementById("lost").hidden = false;
  }
  setTimeout(follow, 2000, shown);
}

hintAtOverflow();
addEventListener("resize", hintAtOverflow);
addEventListener("toggle", hintAtOverflow, true);
if (document.getElementById("lost")) {
  document.addEventListener("selectionchange", () => (document.getElementById("paused").hidden = !isPaused()));
  setTimeout(follow, 2000);
}
