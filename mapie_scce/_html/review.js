"use strict";
// Users' text reaches the page through `value` and `dataset`, or in the template's escaped markup.
const tools = document.getElementById("tools");
const queue = JSON.parse(tools.dataset.queue);
const rows = [...document.querySelectorAll("details")];
const searchable = [];
const reviewer = tools.elements.reviewer;
let isSaved = true;

// One entry per row, so that two tabs do not overwrite each other.
const keyOf = (i) => `mapie_scce:${queue.id}:${i}`;
const load = (i) => JSON.parse(stored(() => localStorage.getItem(keyOf(i))) ?? "{}");
const entries = rows.map((_, i) => load(i));
const isDone = (i) => Boolean(entries[i].verdict);
const verdictOf = (i) => (isDone(i) ? (queue.classes[entries[i].verdict] ?? entries[i].verdict) : "");

function stored(action) {
  try {
    return action();
  } catch {
    isSaved = false;
  }
}

function unpack(row) {
  const packed = row.querySelector("noscript");
  if (packed) packed.outerHTML = packed.textContent;
}

// Far quicker than unpacking: drop the tags, and undo the template's five escapes.
function textOf(row) {
  const escapes = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };
  const packed = row.querySelector("noscript")?.textContent ?? "";
  const parts = [...row.querySelectorAll("summary, li, p")].map((part) => part.textContent);
  for (const [, text] of packed.matchAll(/<(?:li|p)>(.*?)<\/[bp]>/gs)) {
    parts.push(text.replace("<b>", "").replace(/&[#\w]+;/g, (escape) => escapes[escape]));
  }
  return parts.join("\n");
}

function mark(i) {
  const summary = rows[i].firstElementChild;
  if (isDone(i)) summary.dataset.verdict = verdictOf(i);
  else delete summary.dataset.verdict;
  if (entries[i].note) rows[i].dataset.note = entries[i].note;
  else delete rows[i].dataset.note;
}

function matches(i) {
  const { search, state, leaning, cause } = tools.elements;
  if (state.value && (state.value === "done" ? !isDone(i) : isDone(i) || i >= queue.size)) return false;
  if (leaning?.value && queue.leanings[i] !== Number(leaning.value)) return false;
  if (cause?.value && queue.causes[i] !== Number(cause.value)) return false;
  const words = search.value.trim().toLowerCase();
  if (!words) return true;
  searchable[i] ??= textOf(rows[i]);
  return `${searchable[i]}\n${entries[i].note ?? ""}`.toLowerCase().includes(words);
}

function showProgress() {
  const done = rows.filter((_, i) => i < queue.size && isDone(i)).length;
  const shown = rows.filter((row) => !row.hidden).length;
  Object.assign(tools.querySelector("progress"), { max: queue.size || 1, value: done });
  tools.elements.status.value =
    `${done} of ${queue.size} done.` +
    (shown < rows.length ? ` Showing ${shown} of ${rows.length} rows.` : "") +
    (isSaved ? "" : " This browser is not saving your work: export it before you leave.");
}

function filter() {
  rows.forEach((row, i) => (row.hidden = !matches(i)));
  for (const section of document.querySelectorAll("section, .rows")) {
    section.hidden = !section.querySelector("details:not([hidden])");
  }
  showProgress();
}

function fill(i) {
  const form = rows[i].querySelector("form");
  if (!form) return;
  form.elements.verdict.value = entries[i].verdict ?? "";
  form.elements.note.value = entries[i].note ?? "";
}

function addForm(i) {
  if (rows[i].querySelector("form")) return;
  unpack(rows[i]);
  const form = document.getElementById("verdict").content.firstElementChild.cloneNode(true);
  const { verdict, note, next } = form.elements;
  form.querySelector("a").href = `#${rows[i].id}`;
  form.addEventListener("input", () => {
    entries[i] = { verdict: verdict.value, note: note.value, reviewer: reviewer.value.trim(), time: new Date().toISOString() };
    stored(() => localStorage.setItem(keyOf(i), JSON.stringify(entries[i])));
    mark(i);
    showProgress();
  });
  next.addEventListener("click", () => {
    const open = rows.filter((row, k) => k !== i && k < queue.size && !isDone(k) && !row.hidden);
    rows[i].open = false;
    const later = open.find((row) => rows.indexOf(row) > i) ?? open[0];
    if (later) reveal(later);
    else tools.elements.download.focus();
  });
  rows[i].lastElementChild.append(form);
  fill(i);
}

function reveal(row) {
  if (row.hidden) {
    tools.reset();
    filter();
  }
  row.open = true;
  row.scrollIntoView();
  row.firstElementChild.focus();
}

function followLink() {
  const row = rows.find((row) => `#${row.id}` === location.hash);
  if (row) reveal(row);
}

// A spreadsheet would run text that starts like a formula. A number is left as it is.
function cell(text, isNumber = false) {
  const safe = !isNumber && /^(\s*[=+\-@]|['\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function download() {
  const lines = rows.flatMap((_, i) => {
    if (i >= queue.size && !isDone(i) && !entries[i].note) return [];
    const index = queue.index[i].map((text, level) => cell(text, queue.numericIndex[level]));
    const signature = [queue.batch, entries[i].reviewer || reviewer.value.trim(), entries[i].time ?? ""].map((text) => cell(text));
    return [[...index, cell(verdictOf(i), queue.numericClasses), cell(entries[i].note ?? ""), ...signature]];
  });
  const text = [[...queue.header, "verdict", "note", "batch", "reviewer", "time"], ...lines].map((line) => `${line}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = `verdicts-${queue.id.slice(0, 8)}.csv`;
  link.click();
}

const refresh = (i) => [mark, fill].forEach((show) => show(i));
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("toggle", (event) => addForm(rows.indexOf(event.target)), true);
tools.addEventListener("input", filter);
reviewer.defaultValue = stored(() => localStorage.getItem("mapie_scce:reviewer")) ?? "";
reviewer.addEventListener("input", () => {
  reviewer.defaultValue = reviewer.value; // so that clearing the filters keeps it
  stored(() => localStorage.setItem("mapie_scce:reviewer", reviewer.value));
});
tools.elements.download.addEventListener("click", download);
addEventListener("hashchange", followLink);
addEventListener("beforeprint", () => rows.forEach(unpack));
addEventListener("storage", (event) => {
  const i = rows.findIndex((_, k) => keyOf(k) === event.key);
  if (i < 0) return;
  entries[i] = load(i);
  refresh(i);
  showProgress();
});
rows.forEach((_, i) => mark(i));
tools.hidden = false;
showProgress();
followLink();
