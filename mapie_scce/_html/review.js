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
const isBlind = (i) => rows[i].closest("#checks") !== null && !isDone(i);
const unsigned = () => rows.map((_, i) => i).filter((i) => entries[i].time && !entries[i].reviewer);
const reviewer = () => fields.reviewer.value.trim();
// A verdict is the position of a class, "=" and an added label, or a regressor's number.
const verdictOf = (i) => (isDone(i) ? (queue.classes[entries[i].verdict] ?? entries[i].verdict.replace(/^=/, "")) : "");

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
const plainNumbers = (text) => text.replace(/(?<=\d),(?=\d{3}(?!\d))/g, "");
const isDate = (text) => /^\d{4}-\d\d-\d\d/.test(text);

// For a packed row, this is far quicker than unpacking: drop the tags, and undo the escapes.
function cellsOf(i) {
  const packed = rows[i].querySelector("noscript")?.textContent;
  const plain = (markup) => markup.replace(/<\/?mark[^>]*>/g, "").replace(/&[#\w]+;/g, (escape) => ESCAPES[escape]);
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

function matches(i, search, pattern) {
  const { state, leaning, cause, blamed, column, value } = fields;
  if (state.value && (state.value === "done" ? !isDone(i) : isDone(i) || i >= queue.size)) return false;
  if (leaning?.value && (isBlind(i) || queue.labels[i] !== Number(leaning.value))) return false;
  if (cause?.value && queue.causes[i] !== Number(cause.value)) return false;
  if (blamed.value && !queue.blamed[i].includes(blamed.value)) return false;
  if (column?.value) {
    const text = cellsOf(i)[column.value];
    if ((value.value && value.value !== `=${text}`) || !isWithin(text)) return false;
  }
  if (!pattern) return true;
  const id = `Row ${queue.index[i].join(" ")}`;
  if (search.length > 2 && id.slice(4).toLowerCase().includes(search.toLowerCase())) return true;
  const values = cellsOf(i).map((text, k) => `${queue.columns[k]} ${text}`);
  // A number may be copied from the reason, where it is rounded or changed.
  const reason = Number.isNaN(toNumber(search)) || isBlind(i) ? "" : rows[i].querySelector("strong").textContent;
  return pattern.test(plainNumbers([id, ...values, entries[i].note ?? "", reason].join("\n")));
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
  const pattern = search && patternOf(plainNumbers(search));
  rows.forEach((row, i) => (row.hidden = !matches(i, search, pattern)));
  for (const section of document.querySelectorAll("section, .rows")) {
    section.hidden = !section.querySelector("details:not([hidden])");
  }
  for (const chip of chips) chip.setAttribute("aria-pressed", chip.value === fields.blamed.value);
  history.replaceState({ filters: currentFilters(), visit }, "");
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
  const chosen = FILTERS.map((name) => fields[name]).filter((field) => field.value);
  const told = chosen.map((field) => `${field.labels?.[0].firstChild.data.trim() ?? "Reason"}: ${field.selectedOptions?.[0].text ?? field.value}`);
  document.getElementById("filtered").textContent = told.length ? `Only ${shown} of ${rows.length} rows are shown. ${told.join("; ")}.` : "";
  fields.sign.hidden = !(reviewer() && unsigned().length);
  fields.sign.textContent = `Sign ${unsigned().length} nameless as ${reviewer()}`;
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
  rows[i].classList.toggle("blind", isBlind(i));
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
  const link = Object.assign(form.querySelector("a"), { href: linkTo(i) });
  link.addEventListener("click", (event) => {
    event.preventDefault();
    navigator.clipboard.writeText(link.href).then(
      () => (link.textContent = "Link copied"),
      () => (link.textContent = `Copy this: ${link.href}`),
    );
  });
  form.addEventListener("input", (event) => {
    // A verdict stays its giver's, whoever writes a note beside it.
    const isNote = event.target === note;
    const signature = isNote && isDone(i) ? {} : { reviewer: reviewer(), time: new Date().toISOString() };
    save(i, { ...entries[i], verdict: verdict.value, note: note.value, ...signature, ...(isNote && { author: reviewer() }) });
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

// ---- The reviewer's place, for Back and for a reload ----

// Each entry of the history is a visit. The browser's own memory of it is in pixels, which
// mean another row once the filter has changed.
history.scrollRestoration = "manual";
const newVisit = () => `mapie_scce:visit:${Math.random()}`;
let visit = history.state?.visit ?? newVisit();

function notePlace() {
  const top = rows.findIndex((row) => !row.hidden && row.getBoundingClientRect().bottom > 0);
  const place = {
    open: rows.flatMap((row, i) => (row.open ? [i] : [])),
    focus: rows.indexOf(document.activeElement.closest("details")),
    top,
    offset: rows[top]?.getBoundingClientRect().top,
  };
  stored(() => sessionStorage.setItem(visit, JSON.stringify({ id: queue.id, ...place })));
}

function arrive(state) {
  const place = JSON.parse(stored(() => sessionStorage.getItem(visit)) ?? "null");
  setFilters(state?.filters ?? currentFilters());
  if (place?.id !== queue.id) return followLink();
  rows.forEach((row, i) => (row.open = place.open.includes(i)));
  place.open.forEach(addForm);
  document.activeElement.blur();
  rows[place.focus]?.firstElementChild.focus({ preventScroll: true });
  rows[place.top]?.scrollIntoView();
  if (place.top >= 0) scrollBy(0, rows[place.top].getBoundingClientRect().top - place.offset);
}

// ---- The export ----

// A spreadsheet would run text that starts like a formula. A number is left as it is.
function cell(text, isNumber = false) {
  const safe = !isNumber && /^(\s*[=+\-@]|['\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function download() {
  const lines = entries.flatMap(({ time, note = "", author, reviewer: giver = "" }, i) => {
    if (!time) return [];
    const index = queue.index[i].map((text, level) => cell(text, queue.numericIndex[level]));
    const signed = note && author && author !== giver ? `${author}: ${note}` : note;
    return [[...index, cell(verdictOf(i), queue.numericClasses), ...[signed, queue.batch, giver, time].map((text) => cell(text))]];
  });
  if (!lines.length) return showProgress(" There is nothing to export yet.");
  const text = [[...queue.header, "verdict", "note", "batch", "reviewer", "time"], ...lines].map((line) => `${line}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  const name = ["verdicts", queue.batch, reviewer(), queue.id.slice(0, 6)].filter(Boolean).join("-");
  link.download = `${name.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").slice(0, 80)}.csv`;
  link.click();
}

// ---- Events ----

document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("toggle", (event) => addForm(rows.indexOf(event.target)), true);
document.addEventListener("click", (event) => {
  const row = event.target.closest("summary")?.parentElement;
  if (!row || row.open) return;
  event.preventDefault();
  row.open = true;
  addForm(rows.indexOf(row));
  row.scrollIntoView({ block: "nearest" });
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("textarea, input:not([type=radio])")) return;
  event.preventDefault();
  fields.search.focus();
});
tools.addEventListener("input", (event) => {
  if (event.target === fields.column) offerValues();
  if (event.target !== fields.reviewer) filter();
  else stored(() => localStorage.setItem("mapie_scce:reviewer", fields.reviewer.value));
  showProgress();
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
fields.sign.addEventListener("click", () => {
  for (const i of unsigned()) save(i, { ...entries[i], reviewer: reviewer() });
  showProgress();
});
addEventListener("popstate", () => {
  notePlace();
  visit = history.state?.visit ?? newVisit();
  arrive(history.state);
});
addEventListener("pagehide", notePlace);
addEventListener("beforeprint", () => rows.forEach(unpack));
addEventListener("storage", (event) => {
  const i = rows.findIndex((_, k) => keyOf(k) === event.key);
  if (i < 0) return;
  restore(i);
  showProgress();
});

tools.hidden = false;
for (const row of document.querySelectorAll("#checks details")) row.classList.add("blind");
setFilters(history.state?.filters ?? currentFilters());

// If a local page reads localStorage while it is still loading, Chromium may give it an
// empty storage that saves nothing. So wait for the first frame.
requestAnimationFrame(() => {
  fields.reviewer.value = stored(() => localStorage.getItem("mapie_scce:reviewer")) ?? "";
  rows.forEach((_, i) => restore(i));
  arrive(history.state);
});
