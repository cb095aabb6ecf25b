"use strict";
// Users' text reaches the page through `value`, `dataset` and `textContent`, or in the
// template's escaped markup.
const tools = document.getElementById("tools");
const queue = JSON.parse(tools.dataset.queue);
const rows = [...document.querySelectorAll("details")];
const chips = [...document.querySelectorAll(".chips button")];
const fields = tools.elements;

// ---- Verdicts, in the browser's storage ----


let isSaved = true;

// One entry per row, so that two tabs do not overwrite each other.
const keyOf = (i) => `mapie_scce:${queue.id}:${i}`;
const load = (i) => JSON.parse(stored(() => localStorage.getItem(keyOf(i))) ?? "{}");
const entries = rows.map(() => ({}));
const isDone = (i) => Boolean(entries[i].verdict);
const verdictOf = (i) => (isDone(i) ? (queue.classes[entries[i].verdict] ?? entries[i].verdict) : "");

function stored(action) {
  try {
    return action();
  } catch {
    isSaved = false;
  }
}

function save(i, entry) {
  entries[i] = entry;
  stored(() => localStorage.setItem(keyOf(i), JSON.stringify(entry)));
}

// ---- Filters ----

const FILTERS = ["search", "state", "leaning", "cause", "blamed", "column", "value", "least", "most"].filter((name) => fields[name]);
const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };
const cells = [];
const toNumber = (text) => (text.trim() ? Number(text.replaceAll(",", "")) : NaN);
const isDate = (text) => /^\d{4}-\d\d-\d\d/.test(text);

// For a packed row, this is far quicker than unpacking: drop the tags, and undo the escapes.
function cellsOf(i) {
  const packed = rows[i].querySelector("noscript")?.textContent;
  const plain = (markup) => markup.replace(/<\/?mark>/g, "").replace(/&[#\w]+;/g, (escape) => ESCAPES[escape]);
  return (cells[i] ??= packed
    ? [...packed.matchAll(/<li>.*?<b>(.*?)<\/b>/gs)].map(([, markup]) => plain(markup))
    : [...rows[i].querySelectorAll("li b")].map((cell) => cell.textContent));
}

// Whole words and numbers only: "Male" is not in "Female", nor "1" in "10" or "1.5".
function patternOf(search) {
  const spaced = String.raw`[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N}_]`;
  const isSpaced = (letter) => new RegExp(spaced, "u").test(letter);
  const words = search.split(/\s*=\s*|\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const before = isSpaced(search[0]) ? String.raw`(?<!${spaced}|\d\.)` : "";
  const after = isSpaced(search.at(-1)) ? String.raw`(?!${spaced}|\.\d)` : "";
  return new RegExp(before + words.join("[ =]+") + after, "iu");
}

function isWithin(text) {
  const [least, most] = [fields.least.value.trim(), fields.most.value.trim()];
  if (isDate(text)) return text >= least && text.slice(0, most.length) <= most;
  return (!least || toNumber(text) >= toNumber(least)) && (!most || toNumber(text) <= toNumber(most));
}

function matches(i, pattern) {
  const { state, leaning, cause, blamed, column, value } = fields;
  if (state.value && (state.value === "done" ? !isDone(i) : isDone(i) || i >= queue.size)) return false;
  if (leaning?.value && queue.labels[i] !== Number(leaning.value)) return false;
  if (cause?.value && queue.causes[i] !== Number(cause.value)) return false;
  if (blamed.value && !queue.blamed[i].includes(blamed.value)) return false;
  if (column?.value) {
    const text = cellsOf(i)[column.value];
    if ((value.value && value.value !== `=${text}`) || !isWithin(text)) return false;
  }
  if (!pattern) return true;
  const values = cellsOf(i).map((text, k) => `${queue.columns[k]} ${text}`);
  return pattern.test([`Row ${queue.index[i].join(" ")}`, ...values, entries[i].note ?? ""].join("\n"));
}

// Offer the chosen column's values, and a range if they are numbers or dates.
function offerValues() {
  const { column, value, least, most } = fields;
  if (!column) return;
  const texts = column.value ? [...new Set(rows.map((_, i) => cellsOf(i)[column.value]))] : [];
  const isOrdered = texts.every((text) => text === "missing" || isDate(text) || !Number.isNaN(toNumber(text)));
  texts.sort((a, b) => toNumber(a) - toNumber(b) || a.localeCompare(b));
  value.replaceChildren(new Option("any", ""), ...texts.map((text) => new Option(text.slice(0, 60), `=${text}`)));
  value.parentElement.hidden = !column.value;
  for (const end of [least, most]) {
    end.value = "";
    end.parentElement.hidden = !(column.value && isOrdered);
  }
}

// The filters are kept in the history, so that Back shows what the controls say.
function filter() {
  const search = fields.search.value.trim();
  const pattern = search && patternOf(search);
  rows.forEach((row, i) => (row.hidden = !matches(i, pattern)));
  for (const section of document.querySelectorAll("section, .rows")) {
    section.hidden = !section.querySelector("details:not([hidden])");
  }
  for (const chip of chips) chip.setAttribute("aria-pressed", chip.value === fields.blamed.value);
  history.replaceState(currentFilters(), "");
  showProgress();
}

const currentFilters = () => Object.fromEntries(FILTERS.map((name) => [name, fields[name].value]));

function setFilters(filters) {
  for (const name of FILTERS) {
    fields[name].value = filters[name] ?? "";
    if (name === "column") offerValues();
  }
  filter();
}

function showProgress(message = "") {
  const open = rows.map((_, i) => i).filter((i) => i < queue.size && !isDone(i));
  const [done, shown] = [queue.size - open.length, rows.filter((row) => !row.hidden).length];
  const count = (holder, test) => (holder.querySelector("b").textContent = open.filter(test).length.toLocaleString("en"));
  for (const tile of document.querySelectorAll("[data-section]:not([data-section=answered])")) {
    count(tile, (i) => rows[i].closest("section").id === tile.dataset.section);
  }
  for (const chip of chips) count(chip, (i) => queue.blamed[i].includes(chip.value));
  Object.assign(tools.querySelector("progress"), { max: queue.size || 1, value: done });
  fields.status.value =
    `${done} of ${queue.size} done.${message}` +
    (shown < rows.length ? ` Showing ${shown} of ${rows.length} rows.` : "") +
    (isSaved ? "" : " This browser is not saving your work: export it before you leave.");
}

// ---- Rows ----

const linkTo = (i) => `#id=${queue.index[i].map(encodeURIComponent).join("/")}`;

function unpack(row) {
  const packed = row.querySelector("noscript");
  if (packed) packed.outerHTML = packed.textContent;
}

function mark(i) {
  const { note } = entries[i];
  const work = [isDone(i) && `✓ Verdict: ${verdictOf(i)}`, note && "✎ Has a note"].filter(Boolean).join("  ");
  rows[i].firstElementChild.toggleAttribute("data-work", Boolean(work));
  if (work) rows[i].firstElementChild.dataset.work = work;
  if (note) rows[i].dataset.note = note;
  else delete rows[i].dataset.note;
}

function fill(i) {
  const form = rows[i].querySelector("form");
  if (!form) return;
  form.elements.verdict.value = entries[i].verdict ?? "";
  form.elements.note.value = entries[i].note ?? "";
}

function restore(i) {
  entries[i] = load(i);
  mark(i);
  fill(i);
}

function addForm(i) {
  if (rows[i].querySelector("form")) return;
  unpack(rows[i]);
  const form = document.getElementById("verdict").content.firstElementChild.cloneNode(true);
  const { verdict, note, next } = form.elements;
  form.querySelector("a").href = linkTo(i);
  form.addEventListener("input", () => {
    save(i, { verdict: verdict.value, note: note.value, reviewer: fields.reviewer.value.trim(), time: new Date().toISOString() });
    mark(i);
    showProgress();
  });
  next.addEventListener("click", () => {
    const open = rows.filter((row, k) => k !== i && k < queue.size && !isDone(k) && !row.hidden);
    rows[i].open = false;
    const later = open.find((row) => rows.indexOf(row) > i) ?? open[0];
    if (later) reveal(later);
    else fields.download.focus();
  });
  form.elements.tools.addEventListener("click", () => fields.search.focus());
  rows[i].lastElementChild.append(form);
  fill(i);
}

function reveal(row) {
  if (row.hidden) setFilters({});
  row.open = true;
  row.scrollIntoView();
  row.firstElementChild.focus();
}

function followLink() {
  if (!location.hash.startsWith("#id=")) return;
  const same = (a, b) => new URLSearchParams(a).toString() === new URLSearchParams(b).toString();
  const row = rows.find((_, i) => same(linkTo(i), location.hash));
  if (row) reveal(row);
  else showProgress(" The row in this link is not in this queue.");
}

// ---- The export ----

// A spreadsheet would run text that starts like a formula. A number is left as it is.
function cell(text, isNumber = false) {
  const safe = !isNumber && /^(\s*[=+\-@]|['\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function download() {
  const lines = rows.flatMap((_, i) => {
    if (i >= queue.size && !isDone(i) && !entries[i].note) return [];
    const index = queue.index[i].map((text, level) => cell(text, queue.numericIndex[level]));
    const signature = [queue.batch, entries[i].reviewer || fields.reviewer.value.trim(), entries[i].time ?? ""].map((text) => cell(text));
    return [[...index, cell(verdictOf(i), queue.numericClasses), cell(entries[i].note ?? ""), ...signature]];
  });
  const text = [[...queue.header, "verdict", "note", "batch", "reviewer", "time"], ...lines].map((line) => `${line}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = `verdicts-${queue.id.slice(0, 8)}.csv`;
  link.click();
}

// ---- Events ----

document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("toggle", (event) => addForm(rows.indexOf(event.target)), true);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("textarea, input:not([type=radio])")) return;
  event.preventDefault();
  fields.search.focus();
});
tools.addEventListener("input", (event) => {
  if (event.target === fields.column) offerValues();
  if (event.target !== fields.reviewer) filter();
  else stored(() => localStorage.setItem("mapie_scce:reviewer", fields.reviewer.value));
});
for (const chip of chips) {
  chip.disabled = false;
  chip.addEventListener("click", () => {
    fields.blamed.value = fields.blamed.value === chip.value ? "" : chip.value;
    filter();
  });
}
fields.clear.addEventListener("click", () => setFilters({}));
fields.download.addEventListener("click", download);
addEventListener("popstate", () => {
  setFilters(history.state ?? currentFilters());
  followLink();
});
addEventListener("beforeprint", () => rows.forEach(unpack));
addEventListener("storage", (event) => {
  const i = rows.findIndex((_, k) => keyOf(k) === event.key);
  if (i < 0) return;
  restore(i);
  showProgress();
});

tools.hidden = false;
setFilters(history.state ?? currentFilters());

// If a local page reads localStorage while it is still loading, Chromium may give it an
// empty storage that saves nothing. So wait for the first frame.
requestAnimationFrame(() => {
  fields.reviewer.value = stored(() => localStorage.getItem("mapie_scce:reviewer")) ?? "";
  rows.forEach((_, i) => restore(i));
  filter();
  followLink();
});
