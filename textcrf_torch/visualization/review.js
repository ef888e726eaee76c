"use strict";
// The script of review.html. Recognized text reaches the document only through `value` and `textContent`.

const PAGE_SIZE = 100; // Only one page of rows is in the document, whatever the number of events.
const UNCERTAIN_CONFIDENCE = 0.8;
const SYNC_TOLERANCE = 0.25; // As in video/events.py.

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const tableBody = getElement("rows");
const rowTemplate = getElement("row").content.firstElementChild;

let matchingRows = data.rows;
let firstIndex = 0;
let hasUnsavedEdits = false;

function isInSubtitles(record) {
  return data.subtitleKinds.includes(record.kind) && record.legible !== false && record.text.trim() !== "";
}

function getRow(element) {
  return matchingRows[firstIndex + element.closest("tr").sectionRowIndex];
}

function getField(element, name) {
  return element.closest("tr").querySelector(`[name=${name}]`);
}

function updateRowState(element, record) {
  getField(element, "legible").checked = record.legible !== false;
  element.querySelector(".confidence").textContent = record.confidence.toFixed(2);
  element.classList.toggle("omitted", !isInSubtitles(record));
  element.classList.toggle("uncertain", record.confidence < UNCERTAIN_CONFIDENCE);
}

function createRowElement({ record, thumbnail }) {
  const element = rowTemplate.cloneNode(true);
  if (thumbnail) element.querySelector("img").src = `data:image/jpeg;base64,${thumbnail}`;
  else element.querySelector(".image").remove();
  for (const name of ["text", "kind"]) getField(element, name).value = record[name];
  for (const name of ["start", "end"]) getField(element, name).value = record[name].toFixed(3);
  updateRowState(element, record);
  return element;
}

// An invalid time was not applied, so leaving its row or downloading would lose the edit unnoticed.
function checkInputs() {
  return tableBody.querySelector("input:invalid")?.reportValidity() ?? true;
}

function showPage(index) {
  firstIndex = index - (index % PAGE_SIZE);
  const rows = matchingRows.slice(firstIndex, firstIndex + PAGE_SIZE);
  tableBody.replaceChildren(...rows.map(createRowElement));
  const range = rows.length ? `${firstIndex + 1}–${firstIndex + rows.length}` : "0";
  getElement("status").textContent = `${range} of ${matchingRows.length} events`;
  getElement("previous").disabled = firstIndex === 0;
  getElement("next").disabled = firstIndex + PAGE_SIZE >= matchingRows.length;
  scrollTo(0, 0);
}

function applyFilters() {
  const query = getElement("search").value.toLowerCase();
  const kind = getElement("kind").value;
  matchingRows = data.rows.filter(
    ({ record }) => (!kind || record.kind === kind) && record.text.toLowerCase().includes(query),
  );
  if (getElement("uncertain-first").checked) matchingRows.sort((a, b) => a.record.confidence - b.record.confidence);
  showPage(0);
}

function focusRow(index, name) {
  if (index < 0 || index >= matchingRows.length || !checkInputs()) return;
  if (index < firstIndex || index >= firstIndex + PAGE_SIZE) showPage(index);
  const element = tableBody.rows[index - firstIndex];
  getField(element, name).focus();
  element.scrollIntoView({ block: "nearest" });
}

function applyTimes(element, record) {
  const inputs = ["start", "end"].map((name) => getField(element, name));
  const [start, end] = inputs.map((input) => (input.value.trim() ? Number(input.value.replace(",", ".")) : NaN));
  const isValid = start >= 0 && start < end && Number.isFinite(end);
  for (const input of inputs) input.setCustomValidity(isValid ? "" : "Expected seconds with 0 ≤ start < end.");
  if (isValid) Object.assign(record, { start, end });
}

function applyEdit({ target }) {
  const { record } = getRow(target);
  if (target.name === "text") Object.assign(record, { text: target.value, confidence: 1, legible: true });
  else if (target.name === "kind") record.kind = target.value;
  else if (target.name === "legible") record.legible = target.checked;
  else applyTimes(target, record);
  updateRowState(target.closest("tr"), record);
  hasUnsavedEdits = true;
}

// Rows keep the cue that `group_cues` gave them, unless an edit has separated their times or kinds.
function groupCues() {
  const rows = data.rows.filter(({ record }) => isInSubtitles(record));
  rows.sort(({ position: a }, { position: b }) => a[0] - b[0] || a[1] - b[1] || a[2] - b[2]);
  const isSynchronized = (a, b) =>
    a.kind === b.kind && Math.max(Math.abs(a.start - b.start), Math.abs(a.end - b.end)) <= SYNC_TOLERANCE;
  const cuesByIndex = new Map();
  for (const row of rows) {
    const cues = cuesByIndex.get(row.position[0]) ?? [];
    const cue = cues.find((members) => members.some(({ record }) => isSynchronized(record, row.record)));
    if (cue) cue.push(row);
    else cues.push([row]);
    cuesByIndex.set(row.position[0], cues);
  }
  return [...cuesByIndex.values()].flat();
}

function formatTimestamp(seconds) {
  const milliseconds = Math.max(Math.round(seconds * 1000), 0);
  const hours = String(Math.floor(milliseconds / 3600000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", ",");
}

// As in video/subtitles.py: the characters that players parse as markup become their full-width forms.
function escapeSubrip(text) {
  const toFullWidth = (character) => String.fromCharCode(character.charCodeAt(0) + 0xfee0);
  return text.trim().replace(/\s+/g, " ").replace(/[<>{}\\]|&(?=#?[\p{L}\p{N}_]+;)/gu, toFullWidth);
}

function formatSubrip() {
  const cues = groupCues().map((members) => {
    const getTimes = (name) => members.map(({ record }) => record[name] + (record.clock_offset ?? 0));
    const lines = new Map();
    for (const { record, position } of members) lines.set(position[1], `${lines.get(position[1]) ?? ""} ${record.text}`);
    const text = [...lines.values()].map(escapeSubrip).join("\n");
    return { start: Math.min(...getTimes("start")), end: Math.max(...getTimes("end")), text };
  });
  cues.sort((a, b) => a.start - b.start);
  return cues
    .map(({ start, end, text }, index) => `${index + 1}\n${formatTimestamp(start)} --> ${formatTimestamp(end)}\n${text}\n\n`)
    .join("");
}

function formatJsonLines() {
  return data.rows.map(({ record }) => `${JSON.stringify(record)}\n`).join("");
}

function downloadFile(suffix, content) {
  if (!checkInputs()) return;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = data.name + suffix;
  link.click();
  hasUnsavedEdits = false;
}

function handleKey(event) {
  const { key, target } = event;
  if (event.isComposing) return; // Enter and the arrow keys then belong to the input method.
  const step = { ArrowUp: -1, ArrowDown: 1, Enter: event.shiftKey ? -1 : 1 }[key];
  if (key === "s" && (event.ctrlKey || event.metaKey)) downloadFile(".jsonl", formatJsonLines());
  else if (key === "Escape") getElement("search").focus();
  else if (step && target.id === "search") focusRow(firstIndex, "text");
  else if (step && target.matches("tbody input, tbody select") && (key === "Enter" || target.name !== "kind")) {
    focusRow(firstIndex + target.closest("tr").sectionRowIndex + step, target.name);
  } else return;
  event.preventDefault();
}

document.title = getElement("title").textContent = data.title || "Review";
for (const select of [getElement("kind"), rowTemplate.querySelector("select")]) {
  select.append(...data.kinds.map((kind) => new Option(kind, kind)));
}
for (const id of ["search", "kind", "uncertain-first"]) getElement(id).addEventListener("input", applyFilters);
getElement("previous").addEventListener("click", () => checkInputs() && showPage(firstIndex - PAGE_SIZE));
getElement("next").addEventListener("click", () => checkInputs() && showPage(firstIndex + PAGE_SIZE));
getElement("download-srt").addEventListener("click", () => downloadFile(".srt", formatSubrip()));
getElement("download-jsonl").addEventListener("click", () => downloadFile(".jsonl", formatJsonLines()));
tableBody.addEventListener("input", applyEdit);
addEventListener("keydown", handleKey);
addEventListener("beforeunload", (event) => hasUnsavedEdits && event.preventDefault());
applyFilters();
