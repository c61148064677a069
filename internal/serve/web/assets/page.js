// Every page of a server works without this script. It adds tooltips, arrow keys, copying, and
// waiting for the server. In a file, which has no server, it also sorts and filters.
"use strict";

const tip = document.getElementById("tip");

function element(tag, text) {
  const e = document.createElement(tag);
  e.textContent = text;
  return e;
}

// showTip draws a cell's title: its name, then notes and label-tab-value lines.
function showTip(cell) {
  if (cell.title) {
    cell.dataset.tip = cell.ariaLabel = cell.title;
    cell.removeAttribute("title");
  }
  const [name, ...lines] = cell.dataset.tip.split("\n");
  tip.replaceChildren(element("code", name));
  for (const line of lines) {
    const [label, value] = line.split("\t");
    tip.append(...(value ? [element("span", label), element("b", value)] : [element("p", label)]));
  }
  tip.hidden = false;
  const at = cell.getBoundingClientRect();
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = at.top - tip.offsetHeight - 8;
  tip.style.left = Math.max(8, Math.min(room, at.left + (at.width - tip.offsetWidth) / 2)) + "px";
  tip.style.top = (above > 8 ? above : at.bottom + 8) + "px";
}

function tipFor(target) {
  if (target.matches("button.cell")) showTip(target);
  else tip.hidden = true;
}

document.addEventListener("pointerover", (event) => tipFor(event.target));
document.addEventListener("focusin", (event) => tipFor(event.target));
document.addEventListener("scroll", () => {
  const cell = document.querySelector("button.cell:focus-visible");
  if (cell) showTip(cell);
  else tip.hidden = true;
}, { passive: true, capture: true });

// The map is one stop for Tab, and the arrow keys move within it.
const map = document.getElementById("map");
const cells = [...document.querySelectorAll("button.cell")];

function makeTabStop(stop) {
  for (const cell of cells) cell.tabIndex = cell === stop ? 0 : -1;
}

function neighbour(cell, key) {
  const rows = [...map.querySelectorAll(".row")].map((row) => [...row.querySelectorAll(":scope > div > *, li > .cell")]);
  const y = rows.findIndex((row) => row.includes(cell));
  const x = rows[y].indexOf(cell);
  const column = rows.map((row) => row[Math.min(x, row.length - 1)]);
  const ahead = {
    ArrowRight: rows[y].slice(x + 1), ArrowLeft: rows[y].slice(0, x).reverse(), Home: rows[y], End: [...rows[y]].reverse(),
    ArrowDown: column.slice(y + 1), ArrowUp: column.slice(0, y).reverse(),
  }[key];
  return ahead && (ahead.find((e) => e.matches("button")) ?? cell);
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") tip.hidden = true;
  const plain = !event.altKey && !event.ctrlKey && !event.metaKey;
  const next = plain && event.target.matches("button.cell") && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  makeTabStop(next);
  next.focus();
});

// showChoices does for a file what the server does for a page. The choices are in the address, after the #.
function showChoices() {
  const choices = new URLSearchParams(location.hash.slice(1));
  const measures = [...map.querySelectorAll("[name=by]")];
  const by = Math.max(0, measures.findIndex((button) => button.value === choices.get("by")));
  const chosen = cells.find((cell) => cell.value === choices.get("cell"));
  map.dataset.by = measures[by].value;
  measures.forEach((button, i) => (button.ariaPressed = i === by));
  for (const cell of cells) cell.ariaCurrent = cell === chosen ? "true" : null;

  const list = document.getElementById("tensors");
  const rows = [...list.querySelector("tbody").rows];
  const place = (row) => row.dataset.places.split(" ")[by];
  for (const row of rows) row.hidden = chosen ? row.dataset.cell !== chosen.value : "extra" in row.dataset;
  list.querySelector("tbody").append(...rows.sort((a, b) => place(a) - place(b)));
  list.classList.toggle("chosen", Boolean(chosen));
  const shown = rows.filter((row) => !row.hidden).length;
  const all = chosen?.dataset.count ?? shown;
  list.querySelector("h2").textContent = !chosen ? "Tensors that differ"
    : `${(chosen.dataset.tip ?? chosen.title).split("\n")[0]}${shown < all ? `: this file has ${shown} of its ${all} tensors` : ""}`;
  for (const e of list.querySelectorAll(".pager")) e.hidden = Boolean(chosen);
  list.querySelector("[name=cell]").hidden = !chosen;
  (chosen ? map : document.getElementById("layers") ?? map).after(list);
}

if (map?.matches(".file")) {
  document.addEventListener("click", ({ target }) => {
    if (!target.matches("button[name]")) return;
    const choices = new URLSearchParams(location.hash.slice(1));
    choices.set(target.name, target.value);
    location.hash = choices;
    showChoices();
    if (target.matches(".cell")) document.getElementById("tensors").scrollIntoView({ block: "nearest" });
    else if (target.name === "cell") map.querySelector("[tabindex='0']").focus();
  });
  addEventListener("hashchange", showChoices);
  showChoices();
}
if (map) {
  const chosen = map.querySelector(".cell[aria-current]");
  makeTabStop(chosen ?? cells[0]);
  // The keyboard goes on from where it was before the page was loaded anew.
  addEventListener("load", () => {
    const last = { "#tensors": new URLSearchParams(location.search).has("tensors") ? null : chosen, "#map": map.querySelector("[aria-pressed=true]") }[location.hash];
    last?.focus();
  });
}

// An address may have the token as its password, which a browser sends only if its own dialog is asked for.
const signIn = document.getElementById("signin");
if (signIn && !document.getElementById("refusal")) {
  const action = new URL(signIn.action);
  if (action.password) {
    signIn.token.value = decodeURIComponent(action.password);
    signIn.action = action.origin + action.pathname + action.search;
    signIn.submit();
  }
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Plain HTTP has no clipboard, except on localhost.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => target.matches("button.copy") && copy(target));

// awaitServer follows the work that the page lacks, then loads the page again.
async function awaitServer(pending) {
  const bar = pending.querySelector("progress");
  for (;;) {
    // An address with a password in it cannot be the base of a request.
    const response = await fetch(location.origin + pending.dataset.poll);
    if (!response.ok) throw new Error(response.statusText);
    if (response.status === 204) break;
    const { done, total } = await response.json();
    if (total) Object.assign(bar, { max: total, value: done });
  }
  const typing = document.activeElement;
  if ("calm" in pending.dataset || (typing.matches("input") && typing.value !== typing.defaultValue)) {
    pending.firstElementChild.textContent = "Done. Reload to see it.";
  } else {
    location.reload();
  }
}

const pending = document.getElementById("pending");
if (pending) {
  awaitServer(pending).catch(() => {
    pending.firstElementChild.textContent = "The server stopped answering. Reload to try again.";
  });
}
