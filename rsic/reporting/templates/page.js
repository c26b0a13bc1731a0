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

// The new page replaces the old one, and keeps the reader's sort order, open sections and scroll positions.
function replace(main) {
  const kept = [...document.querySelectorAll("details[id], .scroll[id]")];
  const states = kept.map(({ id, open, scrollLeft, scrollTop }) => [id, { open, scrollLeft, scrollTop }]);
  const { scrollX, scrollY } = window;
  document.querySelector("main").replaceWith(main);
  for (const [id, state] of states) Object.assign(document.getElementById(id) ?? {}, state);
  for (const id of orders.keys()) if (document.getElementById(id)) sort(document.getElementById(id));
  window.scrollTo(scrollX, scrollY);
}

async function follow(shown) {
  try {
    if (!document.hidden && getSelection().isCollapsed) {
      const response = await fetch(location.pathname + location.search);
      const [text, tag] = [await response.text(), response.headers.get("ETag")];
      if (tag !== shown) replace(new DOMParser().parseFromString(text, "text/html").querySelector("main"));
      shown = tag;
      document.getElementById("lost").hidden = true;
    }
  } catch {
    document.getElementById("lost").hidden = false;
  }
  setTimeout(follow, 2000, shown);
}

if (document.getElementById("lost")) setTimeout(follow, 2000);
