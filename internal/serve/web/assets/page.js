// Every page works without this script. It adds tooltips, copying, and waiting
// for the server without a reload every few seconds.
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
    cell.dataset.tip = cell.title;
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

document.addEventListener("pointerover", (event) => {
  const cell = event.target.closest(".cell[title], .cell[data-tip]");
  if (cell) showTip(cell);
  else tip.hidden = true;
});
document.addEventListener("scroll", () => (tip.hidden = true), { passive: true });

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

document.addEventListener("click", (event) => {
  const target = event.target;
  if (target.matches("button.copy")) copy(target);
  // A finger has no other way to see a tooltip, so only a mouse filters.
  if (target.matches(".served .cell[data-filter]") && event.pointerType !== "touch") {
    const url = new URL(location);
    url.searchParams.set("tensors", target.dataset.filter);
    url.searchParams.delete("tensors-page");
    url.hash = "tensors";
    location.assign(url);
  }
});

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
