"use strict";
// The page shows one row at a time. The URL's hash alone says which row and which filters,
// and `show` draws the page from it. So Back, a reload and a link need no code of their own.
// Users' text reaches the page through `value` and `textContent`, or in the template's
// escaped markup. A row is known by `i`, its position in the queue.
const byId = (id) => document.getElementById(id);
const queue = JSON.parse(byId("desk").dataset.queue);
const cards = [...byId("cards").children].map((card) => card.textContent);
const everyRow = cards.map((_, i) => i);
const fields = byId("filters").elements;
const choices = [...document.querySelectorAll("#choices button[value]")];
const nameOf = (i) => queue.index[i].join(" ");
const tell = (message) => (byId("message").textContent = message);

// ---- Verdicts, in the browser's storage ----

// An entry has a `verdict`, its `reviewer` and `time`, a `note` and its `author`. `blind` is
// set until a spot check's prediction is shown, and `exported` once a verdict has left.
const entries = everyRow.map(() => ({}));
let isSaving = true;

function withStorage(action) {
  try {
    return action();
  } catch {
    isSaving = false;
  }
}

// One key per row, so that two tabs do not overwrite each other.
const keyOf = (i) => `mapie_scce:${queue.id}:${i}`;

function load(i) {
  const text = withStorage(() => localStorage.getItem(keyOf(i)));
  if (text && isSaving) entries[i] = JSON.parse(text);
}

function save(i, changes) {
  load(i);
  entries[i] = { ...entries[i], ...changes };
  withStorage(() => localStorage.setItem(keyOf(i), JSON.stringify(entries[i])));
}

const reviewer = () => byId("reviewer").value.trim();
const now = () => new Date().toISOString();
const isDone = (i) => Boolean(entries[i].verdict);
const isOpen = (i) => i < queue.size && !isDone(i);
const isSpotCheck = (i) => byId(`revealed-${i}`) !== null;
// An earlier release set no `blind`, and showed the prediction with the verdict.
const isFinal = (i) => isSpotCheck(i) && isDone(i) && !entries[i].blind;
const isBlind = (i) => isSpotCheck(i) && !isFinal(i);
// A verdict is the position of a class, "=" and an added label, or a regressor's number.
const labelOf = (verdict = "") => queue.classes[verdict] ?? verdict.replace(/^=/, "");

// ---- Filters ----

const FILTERS = ["search", "state", "leaning", "cause", "blamed", "column", "value", "least", "most"].filter((name) => fields[name]);
const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };
const toNumber = (text) => (text.trim() ? Number(text.replaceAll(",", "")) : NaN);
const plainNumbers = (text) => text.replace(/(?<=\d),(?=\d{3}(?!\d))/g, "");
const isDate = (text) => /^\d{4}-\d\d-\d\d/.test(text);

// Reading a card's markup as text is far quicker than parsing it.
const plainText = (markup) => markup.replace(/<\/?mark[^>]*>/g, "").replace(/&[#\w]+;/g, (escape) => ESCAPES[escape]);
const cells = [];
const cellsOf = (i) => (cells[i] ??= [...cards[i].matchAll(/<li>.*?<b>(.*?)<\/b>/gs)].map(([, markup]) => plainText(markup)));
const gistOf = (i) => plainText(cards[i].match(/<p class="gist">(.*?)<p/s)?.[1] ?? "");

// Whole words and numbers only: "Male" is not in "Female", nor "1" in "10" or "1.5".
function patternOf(search) {
  const spaced = String.raw`[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N}_]`;
  const isSpaced = (letter) => new RegExp(spaced, "u").test(letter);
  const words = search.split(/\s*=\s*|\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const before = isSpaced(search[0]) ? String.raw`(?<!${spaced}|\d\.)` : "";
  const after = isSpaced(search.at(-1)) ? String.raw`(?!${spaced}|\.\d)` : "";
  return new RegExp(before + words.join("[ =]+") + after, "iu");
}

function isWithin(text, least = "", most = "") {
  if (isDate(text)) return text >= least && text.slice(0, most.length) <= most;
  return (!least || toNumber(text) >= toNumber(least)) && (!most || toNumber(text) <= toNumber(most));
}

function passes(i, { state, leaning, cause, blamed, column, value, least, most }) {
  if (state && !(state === "done" ? isDone(i) : isOpen(i))) return false;
  if (leaning && (isBlind(i) || queue.labels[i] !== Number(leaning))) return false;
  if (cause && queue.causes[i] !== Number(cause)) return false;
  if (blamed && !queue.blamed[i].includes(blamed)) return false;
  if (!column) return true;
  const text = cellsOf(i)[column] ?? "";
  return (!value || value === `=${text}`) && isWithin(text, least?.trim(), most?.trim());
}

function isFound(i, search, pattern) {
  if (search.length > 2 && nameOf(i).toLowerCase().includes(search.toLowerCase())) return true;
  const values = cellsOf(i).map((text, k) => `${queue.columns[k]} ${text}`);
  // A number may be copied from the reason, where it is rounded or changed.
  const reason = Number.isNaN(toNumber(search)) ? "" : gistOf(i);
  return pattern.test(plainNumbers([`Row ${nameOf(i)}`, ...values, entries[i].note ?? "", reason].join("\n")));
}

function matching(filters) {
  const search = filters.search?.trim();
  const pattern = search && patternOf(plainNumbers(search));
  return everyRow.filter((i) => passes(i, filters) && (!pattern || isFound(i, search, pattern)));
}

// ---- The place, in the URL ----

const idOf = (i) => queue.index[i].map(encodeURIComponent).join("/");
const ids = everyRow.map((i) => new URLSearchParams(`id=${idOf(i)}`).get("id"));
let current = -1; // the row in view, if any
let filters = {};

function hashOf(i, chosen = filters) {
  const parts = FILTERS.filter((name) => chosen[name]).map((name) => `${name}=${encodeURIComponent(chosen[name])}`);
  if (i >= 0 && ids.indexOf(ids[i]) !== i) parts.unshift(`at=${i}`); // its ID repeats
  if (i >= 0) parts.unshift(`id=${idOf(i)}`);
  return `#${parts.join("&")}`;
}

function go(i, chosen = filters, replace = false) {
  const hash = hashOf(i, chosen);
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
  show();
}

function readPlace() {
  const place = new URLSearchParams(location.hash.slice(1));
  filters = Object.fromEntries(FILTERS.map((name) => [name, place.get(name) ?? ""]));
  if (place.has("id")) {
    current = ids.indexOf(place.get("id"), Number(place.get("at")));
    return;
  }
  const rows = matching(filters);
  current = rows.find(isOpen) ?? rows[0] ?? -1;
  if (current >= 0) history.replaceState(null, "", hashOf(current));
}

// ---- Drawing ----

const LIST_LENGTH = 100;
let drawn = ""; // which card is in view
let offered = ""; // the column whose values the filter offers
let typed = ""; // the first digits of a label's number

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function show() {
  readPlace();
  const rows = matching(filters);
  showCard(rows);
  showVerdict();
  showFilters(rows);
  showList(rows);
  showProgress();
}

function showCard(rows) {
  const wanted = current < 0 ? `none of ${rows.length}` : `${current} ${isFinal(current)}`;
  if (drawn === wanted) return;
  drawn = wanted;
  typed = "";
  const pane = byId("row");
  if (current < 0) pane.replaceChildren(element("p", rows.length ? "The row in this link is not in this queue." : "There is no row to show."));
  else if (isFinal(current)) pane.replaceChildren(byId(`revealed-${current}`).content.cloneNode(true));
  else pane.innerHTML = cards[current];
  pane.scrollTop = 0;
}

function showVerdict() {
  const { verdict = "", note = "" } = entries[current] ?? {};
  const isLocked = current < 0 || isFinal(current);
  for (const control of document.querySelectorAll("#choices :is(button, input)")) control.disabled = isLocked;
  for (const choice of choices) choice.setAttribute("aria-pressed", choice.value === verdict);
  if (byId("number")) byId("number").value = verdict;
  if (byId("note").value !== note) byId("note").value = note;
  byId("note").disabled = current < 0;
  // If nothing is saved, a reload would reopen the verdict.
  byId("reveal").hidden = !(current >= 0 && isBlind(current) && isDone(current) && isSaving);
  byId("ask").firstElementChild.textContent = current >= 0 && isFinal(current) ? "Your verdict is final. You can add a note." : "What is the right answer?";
}

function showFilters(rows) {
  if (fields.column && offered !== filters.column) offerValues(filters.column);
  for (const name of FILTERS) {
    if (fields[name].value !== filters[name]) fields[name].value = filters[name];
  }
  byId("filtered").hidden = !Object.values(filters).some(Boolean);
  byId("filtered").firstElementChild.textContent = `${rows.length} of ${cards.length} rows match.`;
}

// Offer a column's values, and a range if they are numbers or dates.
function offerValues(column) {
  offered = column;
  const texts = column ? [...new Set(everyRow.map((i) => cellsOf(i)[column] ?? ""))] : [];
  const isOrdered = texts.every((text) => text === "missing" || isDate(text) || !Number.isNaN(toNumber(text)));
  texts.sort((a, b) => toNumber(a) - toNumber(b) || a.localeCompare(b));
  fields.value.replaceChildren(new Option("any", ""), ...texts.map((text) => new Option(text.slice(0, 60), `=${text}`)));
  fields.value.parentElement.hidden = !column;
  for (const end of [fields.least, fields.most]) end.parentElement.hidden = !(column && isOrdered);
}

// Only the rows around the current one are listed, so that a long queue stays quick.
function showList(rows) {
  const start = Math.floor(Math.max(rows.findLastIndex((i) => i <= current), 0) / LIST_LENGTH) * LIST_LENGTH;
  const end = start + LIST_LENGTH;
  const links = rows.slice(start, end).map(linkTo);
  if (start) links.unshift(element("a", "Earlier rows", { href: hashOf(rows[start - 1]) }));
  if (end < rows.length) links.push(element("a", `${rows.length - end} later rows`, { href: hashOf(rows[end]) }));
  const items = links.map(() => element("li", ""));
  items.forEach((item, k) => item.append(links[k]));
  byId("list").replaceChildren(...items);
  byId("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function linkTo(i) {
  const link = element("a", "", { href: hashOf(i) });
  const work = [isDone(i) && `✓ ${labelOf(entries[i].verdict)}`, entries[i].note && "✎"].filter(Boolean);
  link.append(element("b", nameOf(i)), element("span", work.join(" ")), element("small", queue.causeNames[queue.causes[i]]));
  if (i === current) link.setAttribute("aria-current", "true");
  return link;
}

// The latest verdict under another name tells whose verdicts "Sign" would take over.
function otherSigner() {
  const others = entries.filter((entry) => entry.time && (entry.reviewer ?? "") !== reviewer());
  const latest = others.reduce((a, b) => (a.time > b.time ? a : b), others[0]);
  const name = latest?.reviewer ?? "";
  return { name, rows: latest ? everyRow.filter((i) => entries[i].time && (entries[i].reviewer ?? "") === name) : [] };
}

function showProgress() {
  const done = queue.size - everyRow.filter(isOpen).length;
  Object.assign(document.querySelector("progress"), { max: queue.size || 1, value: done });
  byId("count").value = `${done} of ${queue.size} done`;
  const { name, rows } = otherSigner();
  byId("sign").hidden = !(reviewer() && rows.length);
  byId("sign").textContent = `Sign ${rows.length} ${name ? `of "${name}"` : "nameless"} as "${reviewer()}"`;
  if (!isSaving) tell("This browser is not saving your work: export it before you leave.");
}

function fillPrintout() {
  byId("printed").innerHTML = cards.join("");
  [...byId("printed").children].forEach((card, i) => {
    const { verdict, note } = entries[i];
    if (verdict) card.append(element("p", `Verdict: ${labelOf(verdict)}`, { className: "work" }));
    if (note) card.append(element("p", `Note: ${note}`, { className: "work" }));
  });
}

// ---- What a reviewer does ----

// What each verdict of this tab has replaced, the latest last. It outlives a reload.
const UNDO_KEY = `mapie_scce:${queue.id}:undo`;
let replaced = [];
const saveUndo = () => withStorage(() => sessionStorage.setItem(UNDO_KEY, JSON.stringify(replaced)));

function giveVerdict(verdict) {
  const i = current;
  if (i < 0) return;
  load(i); // another tab may have shown the prediction
  if (isFinal(i)) return show();
  replaced.push({ i, verdict: entries[i].verdict ?? "", reviewer: entries[i].reviewer ?? "" });
  saveUndo();
  save(i, { verdict, reviewer: reviewer(), time: now(), blind: true });
  const open = matching(filters).filter(isOpen);
  const ending = open.length ? "" : " No row is left to do here: export your verdicts.";
  tell(`Row ${nameOf(i)}: ${labelOf(verdict)}.${ending}`);
  if (byId("find")) findLabels((byId("find").value = ""));
  go(open.find((k) => k > i) ?? open[0] ?? i);
}

function undo() {
  const last = replaced.pop();
  saveUndo();
  if (!last) return tell("There is nothing to undo.");
  load(last.i);
  if (isFinal(last.i)) {
    tell(`The verdict on row ${nameOf(last.i)} is final, since the model's answer was shown.`);
  } else {
    // With a new time, so that a ledger takes it over a verdict that was exported.
    save(last.i, { verdict: last.verdict, time: now(), ...(last.verdict && { reviewer: last.reviewer }) });
    tell(`The verdict on row ${nameOf(last.i)} is undone.`);
  }
  go(last.i);
}

function reveal() {
  load(current);
  if (isDone(current)) save(current, { blind: false });
  show();
  byId("row").focus();
}

function step(direction) {
  const rows = matching(filters);
  const next = direction > 0 ? rows.find((i) => i > current) : rows.findLast((i) => i < current);
  tell(next === undefined ? `This is the ${direction > 0 ? "last" : "first"} row.` : "");
  if (next !== undefined) go(next);
}

function writeNote() {
  // A verdict stays its giver's, whoever writes a note beside it.
  const signature = isDone(current) ? {} : { reviewer: reviewer(), time: now() };
  save(current, { note: byId("note").value, author: reviewer(), ...signature });
  showList(matching(filters));
}

function sign() {
  const { name, rows } = otherSigner();
  for (const i of rows) save(i, { reviewer: reviewer(), ...(entries[i].author === name && { author: reviewer() }) });
  showProgress();
}

let lastField = null; // typing on in one filter makes a single step for Back

function changeFilter({ target }) {
  const chosen = { ...filters, [target.name]: target.value };
  if (target === fields.column) Object.assign(chosen, { value: "", least: "", most: "" });
  go(matching(chosen).includes(current) ? current : -1, chosen, target === lastField && target.matches("input"));
  lastField = target;
}

function findLabels(words) {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ");
  for (const choice of choices) choice.hidden = !plain(choice.lastElementChild.textContent).includes(plain(words));
}

function typeDigit(digit) {
  typed += digit;
  const fitting = choices.filter((choice) => choice.dataset.keys.startsWith(typed));
  if (fitting.length && fitting[0].dataset.keys !== typed) return tell(`Label ${typed}…`);
  if (fitting.length) giveVerdict(fitting[0].value);
  else tell(`No label has the number ${typed}.`);
  typed = "";
}

async function copyLink() {
  try {
    await navigator.clipboard.writeText(location.href);
    tell("The link is copied.");
  } catch {
    tell(`Copy this link: ${location.href}`); // plain HTTP has no clipboard
  }
}

// ---- The export ----

// A spreadsheet would run text that starts like a formula. A number is left as it is.
function cell(text, isNumber = false) {
  const safe = !isNumber && /^(\s*[=+\-@]|['\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function lineOf(i) {
  const { verdict, time = "", note = "", author, reviewer: giver = "" } = entries[i];
  const index = queue.index[i].map((text, level) => cell(text, queue.numericIndex[level]));
  const signed = note && author && author !== giver ? `${author}: ${note}` : note;
  const remark = signed || (verdict ? "" : "The verdict of an earlier export is withdrawn.");
  return [...index, cell(labelOf(verdict), queue.numericClasses), ...[remark, queue.batch, giver, time].map((text) => cell(text))];
}

function download() {
  // An undone verdict needs a line only if a ledger may have it already.
  const rows = everyRow.filter((i) => isDone(i) || entries[i].note || entries[i].exported);
  if (!rows.length) return tell("There is nothing to export yet.");
  const header = [...queue.header, "verdict", "note", "batch", "reviewer", "time"];
  const text = [header, ...rows.map(lineOf)].map((line) => `${line}\r\n`).join("");
  const name = ["verdicts", queue.batch, reviewer(), queue.id.slice(0, 6)].filter(Boolean).join("-");
  element("a", "", {
    href: URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })),
    download: `${name.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").slice(0, 80)}.csv`,
  }).click();
  for (const i of rows.filter(isDone)) save(i, { exported: true });
  const nameless = rows.filter((i) => !entries[i].reviewer).length;
  tell(nameless ? `Exported, but ${nameless} of ${rows.length} have no name. Enter yours, press Sign, and export again.` : `Exported ${rows.length} of ${cards.length} rows.`);
}

// ---- Events ----

const PAUSE = 350; // milliseconds after a click, in which a second is part of a double click

// The second half of a double click would land on a row that nobody has seen.
function onSingleClick(button, action) {
  button.addEventListener("click", (event) => {
    const isSecond = event.detail > 1 && event.pointerType !== "touch";
    if (isSecond || button.ariaDisabled) return;
    action();
    const buttons = choices.includes(button) ? choices : [button];
    for (const other of buttons) other.ariaDisabled = "true";
    setTimeout(() => buttons.forEach((other) => (other.ariaDisabled = null)), PAUSE);
    // Keys then give verdicts, and never go on into a note or a search.
    if (event.detail) byId("row").focus();
  });
}

function openSearch() {
  byId("menu").ariaExpanded = "true";
  fields.search.focus();
}

const KEYS = {
  u: undo,
  j: () => step(1),
  k: () => step(-1),
  n: () => byId("note").focus(),
  f: () => byId("find")?.focus(),
  "/": openSearch,
};

function onKey(event) {
  const { key, target } = event;
  const isTyping = target.matches("input, textarea, select");
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  // A held key must not work its way through the queue, by itself or on a button.
  if (event.repeat && key === "Enter" && target !== byId("note")) return event.preventDefault();
  if (key === "Escape" || (key === "Enter" && target.matches("#reviewer, #filters input"))) {
    typed = "";
    event.preventDefault();
    byId("row").focus();
  } else if (key === "Enter" && target === byId("find")) {
    const found = choices.filter((choice) => !choice.hidden);
    const exact = found.find((choice) => choice.lastElementChild.textContent === target.value);
    if (!exact && found.length !== 1) return tell(`${found.length} labels match. Type on, or choose one.`);
    giveVerdict((exact ?? found[0]).value);
    byId("row").focus();
  } else if (!isTyping && (/^\d$/.test(key) || KEYS[key.toLowerCase()])) {
    event.preventDefault();
    if (!event.repeat) (KEYS[key.toLowerCase()] ?? typeDigit)(key);
  }
}

function listen() {
  for (const choice of choices) onSingleClick(choice, () => giveVerdict(choice.value));
  onSingleClick(byId("undo"), undo);
  onSingleClick(byId("skip"), () => step(1));
  onSingleClick(byId("previous"), () => step(-1));
  byId("reveal").addEventListener("click", reveal);
  byId("link").addEventListener("click", copyLink);
  byId("download").addEventListener("click", download);
  byId("sign").addEventListener("click", (event) => event.detail < 2 && sign());
  byId("clear").addEventListener("click", () => go(current, {}));
  byId("menu").addEventListener("click", ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true"));
  byId("list").addEventListener("click", () => byId("row").focus());
  byId("note").addEventListener("input", writeNote);
  byId("find")?.addEventListener("input", ({ target }) => findLabels(target.value));
  byId("filters").addEventListener("input", changeFilter);
  byId("filters").addEventListener("focusout", () => (lastField = null));
  byId("reviewer").addEventListener("input", ({ target }) => {
    withStorage(() => localStorage.setItem("mapie_scce:reviewer", target.value));
    showProgress();
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.target === byId("choices")) giveVerdict(byId("number").value);
  });
  document.addEventListener("keydown", onKey);
  addEventListener("hashchange", show);
  addEventListener("beforeprint", fillPrintout);
  addEventListener("storage", (event) => {
    const i = everyRow.find((k) => keyOf(k) === event.key);
    if (i === undefined) return;
    load(i);
    show();
  });
}

byId("desk").hidden = false;
// If a local page reads localStorage while it is still loading, Chromium may give it an
// empty storage that saves nothing. So wait for the first frame.
requestAnimationFrame(() => {
  byId("reviewer").value = withStorage(() => localStorage.getItem("mapie_scce:reviewer")) ?? "";
  replaced = JSON.parse(withStorage(() => sessionStorage.getItem(UNDO_KEY)) ?? "[]");
  everyRow.forEach(load);
  listen();
  show();
});
