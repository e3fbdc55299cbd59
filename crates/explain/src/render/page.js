// Draws the timeline from the data that lanes.rs makes. Times are nanoseconds.
// Names reach the page only through fillText and textContent, so they stay text.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d");
const tip = byId("tip"), cards = [...document.querySelectorAll("section")];
const AXIS = 24, ROW = 24, BAR = 18, MOST_LANES = 400, SHORTEST_VIEW = 200, LONGEST_TIP = 300;
// A narrower event is not drawn by itself, but adds to the height of its pixel's bar.
const NARROW = 3;
const lanes = data.lanes.slice(0, MOST_LANES);

// Events may overlap, so they are searched by the latest end so far, which only rises.
let last = 1;
for (const lane of lanes) {
  let reach = 0;
  lane.reach = lane.events.map(([start, length]) => (reach = Math.max(reach, start + length)));
  last = Math.max(last, reach);
}
let from = 0, to = last, shades = [], isMarked = () => false;
// The lane and the event that the keyboard has chosen.
let cursor = null;
// Reading the canvas's width makes the browser lay the page out, so it is read once for each drawing.
let right = 0, gutter = 0;

const toX = (time) => gutter + ((time - from) / (to - from)) * (right - gutter);
const toTime = (x) => from + ((x - gutter) / (right - gutter)) * (to - from);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function firstReaching(lane, time) {
  let low = 0, high = lane.reach.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lane.reach[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function duration(time) {
  const [unit, name] = time >= 1e9 ? [1e9, "s"] : time >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${+(time / unit).toPrecision(4)} ${name}`;
}

// Adds the stretch between two places to the share of each pixel that is filled.
function fill(shares, left, end) {
  for (let x = Math.floor(left); x < end; x++) shares[x] += Math.min(end, x + 1) - Math.max(left, x);
}

function drawAxis(colour, height) {
  const rough = ((to - from) / (right - gutter)) * 100, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  // Zero is the start of the steady state.
  const zero = data.steady[0], [unit, name] = step >= 1e8 ? [1e9, "s"] : step >= 1e5 ? [1e6, "ms"] : [1e3, "µs"];
  for (let tick = Math.ceil((from - zero) / step), left = 40; left-- && zero + tick * step < to; tick++) {
    const x = toX(zero + tick * step);
    pen.fillStyle = colour("line");
    pen.fillRect(x, 0, 1, height);
    pen.fillStyle = colour("faint");
    pen.fillText(`${+((tick * step) / unit).toFixed(3)} ${name}`, x + 4, AXIS / 2);
  }
}

function drawShades(colour, height) {
  const shares = new Float32Array(right + 1);
  for (const [start, end] of shades) {
    if (end > from && start < to) fill(shares, Math.max(gutter, toX(start)), Math.min(right, toX(end)));
  }
  pen.fillStyle = colour("shade");
  shares.forEach((share, x) => {
    pen.globalAlpha = Math.min(share, 1);
    if (share > 0) pen.fillRect(x, AXIS, 1, height);
  });
  pen.globalAlpha = 1;
}

function drawLane(lane, top, colour) {
  pen.fillStyle = colour("ink");
  pen.fillText(lane.title, 6, top + ROW / 2, gutter - 10);
  const shares = new Float32Array(right + 1), kinds = new Array(right + 1), marks = new Uint8Array(right + 1), bottom = top + 2 + BAR;
  const { events } = lane, scale = (right - gutter) / (to - from);
  for (let at = firstReaching(lane, from); at < events.length && events[at][0] <= to; at++) {
    const event = events[at], label = data.labels[event[2]], start = gutter + (event[0] - from) * scale;
    const left = Math.max(gutter, start), end = Math.min(right, start + event[1] * scale);
    if (end < left) continue;
    if (isMarked(event)) marks.fill(1, left, Math.floor(end) + 1);
    if (end - left < NARROW) {
      fill(shares, left, Math.max(end, left + 1e-3));
      kinds[Math.floor(left)] = kinds[Math.floor(end)] = label[3];
      continue;
    }
    pen.fillStyle = colour(label[3]);
    pen.fillRect(left, bottom - BAR, end - left - 0.5, BAR);
    const room = Math.floor((end - left - 8) / 7.5);
    if (room < 4) continue;
    pen.fillStyle = "#fff";
    pen.fillText(label[0].length > room ? label[0].slice(0, room - 1) + "…" : label[0], left + 4, bottom - BAR / 2);
  }
  // Neighbours that are alike are drawn as one.
  const heights = shares.map((share) => share && clamp(Math.round(share * BAR), 1, BAR));
  for (let x = gutter, kind, end; x < right; x = end) {
    for (end = x + 1; end < right && heights[end] === heights[x] && (kinds[end] ?? kinds[x]) === kinds[x]; ) end++;
    if (heights[x] === 0) continue;
    if (kinds[x] && kinds[x] !== kind) pen.fillStyle = colour((kind = kinds[x]));
    pen.fillRect(x, bottom - heights[x], end - x, heights[x]);
  }
  pen.fillStyle = colour("mark");
  for (let x = marks.indexOf(1); x >= 0; x = marks.indexOf(1, x + 1)) pen.fillRect(x, bottom, 1, 3);
}

function drawCursor(colour) {
  const top = AXIS + cursor.row * ROW, event = lanes[cursor.row].events[cursor.at];
  pen.strokeStyle = colour("ink");
  pen.strokeRect(2.5, top + 0.5, gutter - 5, ROW - 1);
  if (!event || event[0] > to || event[0] + event[1] < from) return;
  const left = Math.max(gutter, toX(event[0]));
  pen.strokeRect(left - 1, top + 0.5, toX(event[0] + event[1]) - left + 2, ROW - 1);
}

function draw() {
  const height = AXIS + lanes.length * ROW + 4, scale = Math.min(devicePixelRatio, 2);
  const style = getComputedStyle(canvas), colours = {};
  const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
  canvas.style.height = `${height}px`;
  right = canvas.clientWidth;
  gutter = Math.min(140, right >> 2);
  canvas.width = right * scale;
  canvas.height = height * scale;
  pen.scale(scale, scale);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis(colour, height);
  drawShades(colour, height);
  lanes.forEach((lane, row) => drawLane(lane, AXIS + row * ROW, colour));
  if (cursor) drawCursor(colour);
  tip.hidden = true;
}

// The view never leaves the trace by more than a tenth of its own length.
function show(start, end, margin = 0) {
  const length = clamp((end - start) * (1 + 2 * margin), SHORTEST_VIEW, Math.max(SHORTEST_VIEW, 1.2 * last));
  from = clamp((start + end - length) / 2, -length / 10, last + length / 10 - length);
  to = from + length;
  draw();
}

function zoom(factor, centre = (from + to) / 2) {
  factor = Math.max(factor, SHORTEST_VIEW / (to - from));
  show(centre - (centre - from) * factor, centre + (to - centre) * factor);
}

const move = (time) => show(from + time, to + time);

function highlight(card, stretches, test, caption) {
  cards.forEach((other) => other.querySelector("button").setAttribute("aria-pressed", other === card));
  [shades, isMarked] = [stretches, test];
  byId("caption").textContent = caption;
}

function choose(index) {
  const marked = new Set(data.marked[index]);
  highlight(cards[index], data.shades[index], (event) => marked.has(event[3]), cards[index].dataset.caption);
  // Of many cases, a few from the middle show more than a blur of all.
  const first = shades.length > 40 ? shades.length >> 1 : 0;
  const shown = shades.length > 40 ? shades.slice(first, first + 16) : shades;
  const [start, end] = shown.length > 0 ? [shown[0][0], shown[shown.length - 1][1]] : data.steady;
  if (shown === shades && data.steady[1] - data.steady[0] < 20 * (end - start)) {
    show(Math.min(start, data.steady[0]), Math.max(end, data.steady[1]), 0.04);
  } else show(start, end, 0.2);
}

function follow({ from: start, to: end, kernel }) {
  if (kernel === undefined) highlight(null, [[+start, +end]], () => false, `Shaded: a gap of ${duration(end - start)}.`);
  else highlight(null, [], (event) => data.labels[event[2]][1] === kernel, "The longest launch is in the middle.");
  show(+start, +end, 1);
  canvas.focus({ preventScroll: true });
  byId("lanes").scrollTop = 0;
  byId("timeline").scrollIntoView();
}

// Shows an event's tooltip near a place in the window, and wholly inside it.
function describe(event, x, y) {
  const [, name, detail] = data.labels[event[2]];
  const cut = name.length > LONGEST_TIP ? name.slice(0, LONGEST_TIP) + "…" : name;
  tip.textContent = [cut, detail, duration(event[1])].filter(Boolean).join("\n");
  tip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement, { offsetWidth, offsetHeight } = tip;
  const top = y + 16 + offsetHeight < clientHeight ? y + 16 : y - 16 - offsetHeight;
  const left = clamp(x + 12, 0, clientWidth - offsetWidth - 4);
  tip.style.transform = `translate(${left}px, ${clamp(top, 0, clientHeight - offsetHeight)}px)`;
}

function pointAt({ offsetX, offsetY, clientX, clientY }) {
  const lane = offsetX > gutter && lanes[Math.floor((offsetY - AXIS) / ROW)];
  const event = lane && lane.events[firstReaching(lane, toTime(offsetX - 2))];
  if (event && event[0] <= toTime(offsetX + 2)) describe(event, clientX, clientY);
  else tip.hidden = true;
}

// Each finger or button that is down, and where it last was.
const pointers = new Map();
canvas.onpointerdown = (pointer) => {
  if (pointer.button !== 0) return;
  pointers.set(pointer.pointerId, pointer.offsetX);
  canvas.setPointerCapture(pointer.pointerId);
  pointAt(pointer);
};
canvas.onpointerup = canvas.onpointercancel = (pointer) => pointers.delete(pointer.pointerId);
canvas.onpointerleave = (pointer) => {
  // A finger leaves as soon as it lifts.
  if (pointer.pointerType === "mouse") tip.hidden = true;
};
canvas.onpointermove = (pointer) => {
  const before = pointers.get(pointer.pointerId), now = pointer.offsetX;
  if (before === undefined) return pointAt(pointer);
  pointers.set(pointer.pointerId, now);
  const other = [...pointers].find(([id]) => id !== pointer.pointerId)?.[1];
  if (other === undefined) move(toTime(before) - toTime(now));
  else zoom(Math.max(Math.abs(before - other), 20) / Math.max(Math.abs(now - other), 20), toTime(other));
};
canvas.addEventListener("wheel", (wheel) => {
  if (wheel.offsetX < gutter) return;
  wheel.preventDefault();
  if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) move(toTime(wheel.deltaX) - toTime(0));
  else zoom(Math.exp(wheel.deltaY * (wheel.deltaMode ? 0.08 : 0.002)), toTime(wheel.offsetX));
  pointAt(wheel);
}, { passive: false });

function chooseRow(step) {
  cursor = { row: clamp(cursor ? cursor.row + step : 0, 0, lanes.length - 1), at: -1 };
  const box = byId("lanes"), top = AXIS + cursor.row * ROW;
  box.scrollTop = clamp(box.scrollTop, top + ROW - box.clientHeight, top - AXIS);
  draw();
}

function chooseEvent(step) {
  if (!cursor) chooseRow(0);
  const lane = lanes[cursor.row], old = lane.events[cursor.at];
  const isInView = old && old[0] <= to && old[0] + old[1] >= from;
  cursor.at = clamp(isInView ? cursor.at + step : firstReaching(lane, from), 0, lane.events.length - 1);
  const event = lane.events[cursor.at];
  move(event[0] > to || event[0] + event[1] < from ? event[0] - (from + to) / 2 : 0);
  const box = canvas.getBoundingClientRect();
  describe(event, box.left + Math.max(gutter, toX(event[0])), box.top + AXIS + (cursor.row + 0.5) * ROW);
}

const showSteady = () => (data.steady[1] > data.steady[0] ? show(...data.steady, 0.04) : show(0, last, 0.04));
const KEYS = {
  ArrowLeft: () => move((from - to) / 5),
  ArrowRight: () => move((to - from) / 5),
  ArrowUp: () => chooseRow(-1),
  ArrowDown: () => chooseRow(1),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  n: () => chooseEvent(1),
  p: () => chooseEvent(-1),
  Home: showSteady,
  Escape: () => (tip.hidden = true),
};
canvas.onkeydown = (key) => {
  const action = KEYS[key.key] ?? KEYS[key.key.toLowerCase()];
  if (!action || key.ctrlKey || key.metaKey || key.altKey) return;
  key.preventDefault();
  action();
};
canvas.onblur = () => {
  cursor = null;
  draw();
};
byId("steady").onclick = showSteady;
byId("whole").onclick = () => show(0, last, 0.04);
byId("in").onclick = () => zoom(0.5);
byId("out").onclick = () => zoom(2);
// The keyboard reaches a card through the button in its heading.
cards.forEach((card, index) => card.addEventListener("click", () => choose(index)));
document.querySelectorAll("[data-from]").forEach((link) => link.addEventListener("click", () => follow(link.dataset)));
addEventListener("scroll", () => (tip.hidden = true), { capture: true });
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = draw;

if (lanes.length === 0) byId("timeline").hidden = true;
else if (cards.length > 0) choose(0);
else showSteady();
