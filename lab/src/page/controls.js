// The buttons and keys. The URL fragment holds the view's state, so that a link leads to one step.

const SIDES = ["left", "right"];
const DEFAULT_DESIGNS = { left: "explicit first", right: "segregated best" };
// Playback takes about this long, with the time for each step clamped to the two limits below.
const PLAY_MS = 30_000;
const MAX_STEP_MS = 900;
const MIN_STEP_MS = 40;
// Browsers reject URL updates at the rate of key repeat, so updates are debounced.
const URL_DEBOUNCE_MS = 200;

const byId = (id) => document.getElementById(id);
const timelines = [...document.querySelectorAll(".timeline")];
const view = { trace: -1, timeline: null, step: 0, heaps: [], playTimer: null, urlTimer: null };

function showTrace(trace, names) {
  view.trace = Number.isInteger(trace) && timelines[trace] ? trace : 0;
  view.timeline = JSON.parse(timelines[view.trace].textContent);
  const { logs, operations } = view.timeline;
  byId("trace").selectedIndex = view.trace;
  byId("slider").max = byId("step").max = operations.length;
  byId("steps").textContent = formatCount(operations.length);
  byId("panels").hidden = logs.length === 0;
  document.querySelectorAll(".results").forEach((results, index) => (results.hidden = index !== view.trace));
  view.heaps = [];
  for (const [index, side] of logs.length ? SIDES.entries() : []) {
    const findLog = (name) => logs.find((log) => log.name === name);
    const others = logs.filter((log) => log !== view.heaps[0]?.log);
    const fallback = others.find((log) => log.name === DEFAULT_DESIGNS[side]) ?? others.at(-index) ?? logs[0];
    const log = findLog(names[index]) ?? fallback;
    const options = logs.map((other) => new Option(`${other.name} fit`, other.name, false, other === log));
    byId(side).querySelector(".design").replaceChildren(...options);
    view.heaps.push(new Heap(view.timeline, log));
  }
}

function getSelectedDesigns() {
  return SIDES.map((side) => byId(side).querySelector(".design").value);
}

function formatCall(step) {
  if (step === 0) return "The heaps are empty. Step forward to make the first call.";
  const [letter, id, bytes] = view.timeline.operations[step - 1];
  if (id === null) return "free(NULL)";
  const size = formatCount(bytes);
  return { a: `#${id} = malloc(${size})`, r: `#${id} = realloc(#${id}, ${size})`, f: `free(#${id})` }[letter];
}

// Returns the first later step for which `predicate` is true of the two sides' events, or null.
function findNextStep(predicate) {
  for (let index = view.step; index < view.timeline.operations.length; index++) {
    if (predicate(view.heaps.map((heap) => heap.log.steps[index]))) return index + 1;
  }
  return null;
}

const hasChange = (kind) => (steps) => steps.some(([, , changes]) => changes.some(([type]) => type === kind));

// The step that each button leads to, or null if there is none.
const TARGETS = {
  first: () => 0,
  back: () => Math.max(view.step - 1, 0),
  forward: () => Math.min(view.step + 1, view.timeline.operations.length),
  last: () => view.timeline.operations.length,
  split: () => findNextStep(hasChange("s")),
  merge: () => findNextStep(hasChange("m")),
  differ: () => findNextStep(([left, right]) => left?.[0] !== right?.[0]),
  peak: () => (view.timeline.peak_step <= view.timeline.operations.length ? view.timeline.peak_step : null),
};
const KEYS = {
  Home: "first",
  ArrowLeft: "back",
  ArrowRight: "forward",
  End: "last",
  p: "play",
  s: "split",
  m: "merge",
  d: "differ",
};

function showStep(step) {
  view.step = Math.max(0, Math.min(Math.trunc(step) || 0, view.timeline.operations.length));
  byId("slider").value = byId("step").value = view.step;
  byId("operation").textContent = formatCall(view.step);
  const largest = Math.max(...view.heaps.map((heap) => heap.log.heap_size));
  view.heaps.forEach((heap, index) => {
    heap.seek(view.step);
    drawPanel(byId(SIDES[index]), heap, largest);
  });
  for (const [id, target] of Object.entries(TARGETS)) byId(id).disabled = [null, view.step].includes(target());
}

function stopPlayback() {
  clearInterval(view.playTimer);
  clearTimeout(view.urlTimer);
  view.playTimer = null;
  byId("play").textContent = "Play";
}

// A user's action stops playback, and is stored in the URL.
function goTo(step) {
  stopPlayback();
  showStep(step);
  const [left, right] = getSelectedDesigns();
  const fragment = `#${new URLSearchParams({ trace: view.trace, left, right, step: view.step })}`;
  view.urlTimer = setTimeout(() => history.replaceState(null, "", fragment), URL_DEBOUNCE_MS);
}

function togglePlayback() {
  const steps = view.timeline.operations.length;
  if (view.playTimer) return goTo(view.step);
  if (view.step === steps) showStep(0);
  const intervalMs = Math.max(MIN_STEP_MS, Math.min(PLAY_MS / steps, MAX_STEP_MS));
  const stride = Math.ceil((steps * MIN_STEP_MS) / PLAY_MS);
  const tick = () => (view.step + stride < steps ? showStep(view.step + stride) : goTo(steps));
  view.playTimer = setInterval(tick, intervalMs);
  byId("play").textContent = "Pause";
}

function restoreFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  stopPlayback();
  showTrace(Number(parameters.get("trace")), SIDES.map((side) => parameters.get(side)));
  showStep(Number(parameters.get("step") ?? 1));
}

for (const [id, target] of Object.entries(TARGETS)) byId(id).onclick = () => goTo(target());
byId("play").onclick = togglePlayback;
byId("slider").oninput = byId("step").onchange = (event) => goTo(Number(event.target.value));
for (const select of document.querySelectorAll("select")) {
  select.onchange = () => {
    const step = select.id === "trace" ? 1 : view.step;
    showTrace(byId("trace").selectedIndex, getSelectedDesigns());
    goTo(step);
  };
}
document.onkeydown = (event) => {
  const button = byId(KEYS[event.key]);
  if (!button || event.target.id === "step" || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  button.click();
};
document.onmouseover = (event) => {
  const key = event.target.closest?.("[data-key]")?.dataset.key;
  const same = key === undefined ? [] : document.querySelectorAll(`[data-key="${CSS.escape(key)}"]`);
  document.querySelectorAll(".hovered").forEach((node) => node.classList.remove("hovered"));
  same.forEach((node) => node.classList.add("hovered"));
};
window.onresize = () => showStep(view.step);
window.onhashchange = restoreFromUrl;
restoreFromUrl();
