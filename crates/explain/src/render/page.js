// Draws the timeline from the data that html.rs embeds. Times are nanoseconds.
// Names reach the page only through fillText and textContent, so they stay text.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d");
const tip = document.getElementById("tip"), cards = [...document.querySelectorAll("section")];
const GUTTER = 160, AXIS = 24, ROW = 26, MOST_LANES = 400;
const lanes = data.lanes.slice(0, MOST_LANES);

// Events may overlap, so they are searched by the latest end so far, which only rises.
let last = 1;
for (const lane of lanes) {
  let reach = 0;
  lane.reach = lane.events.map(([start, length]) => (reach = Math.max(reach, start + length)));
  last = Math.max(last, reach);
}
let from = 0, to = last, shades = [], marked = new Set();

const width = () => canvas.clientWidth - GUTTER;
const toX = (time) => GUTTER + ((time - from) / (to - from)) * width();
const toTime = (x) => from + ((x - GUTTER) / width()) * (to - from);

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

// The pixels of a stretch of time: at least one, and none outside the plot.
function pixels(start, end) {
  const left = Math.max(GUTTER, toX(start));
  return [left, Math.max(1, Math.min(canvas.clientWidth, toX(end)) - left)];
}

function drawAxis(colour, height) {
  const rough = ((to - from) / width()) * 120, power = 10 ** Math.floor(Math.log10(rough));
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
  pen.fillStyle = colour("shade");
  let painted = 0;
  for (const [start, end] of shades) {
    if (end < from || start > to) continue;
    const [left, length] = pixels(start, end), begin = Math.max(left, painted);
    if (left + length < painted + 1) continue;
    painted = left + length;
    pen.fillRect(begin, AXIS, painted - begin, height);
  }
}

function drawLane(lane, top, colour) {
  pen.fillStyle = colour("ink");
  pen.fillText(lane.title, 8, top + ROW / 2, GUTTER - 12);
  // An event inside a pixel that one like it has painted is skipped, so a million draw quickly.
  const painted = [0, 0];
  for (let at = firstReaching(lane, from); at < lane.events.length && lane.events[at][0] <= to; at++) {
    const [start, span, label, identity] = lane.events[at];
    const [left, length] = pixels(start, start + span), isMarked = +marked.has(identity);
    if (start + span < from || (length < 2 && left < painted[isMarked] - 0.5)) continue;
    painted[isMarked] = left + length;
    const [name, , kind] = data.labels[label];
    pen.fillStyle = colour(kind);
    pen.fillRect(left, top + 3, length > 3 ? length - 1 : length, ROW - 6);
    if (isMarked) {
      pen.fillStyle = colour("mark");
      pen.fillRect(left, top + ROW - 6, length > 3 ? length - 1 : length, 5);
    }
    const room = Math.floor((length - 8) / 7.5);
    if (room < 4) continue;
    pen.fillStyle = "#fff";
    pen.fillText(name.length > room ? name.slice(0, room - 1) + "…" : name, left + 4, top + ROW / 2 - 1);
  }
}

function draw() {
  const height = AXIS + lanes.length * ROW + 4, scale = Math.min(devicePixelRatio, 2);
  const style = getComputedStyle(canvas), colours = {};
  const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = height * scale;
  pen.scale(scale, scale);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis(colour, height);
  drawShades(colour, height);
  lanes.forEach((lane, row) => drawLane(lane, AXIS + row * ROW, colour));
}

function show(start, end, margin = 0.04) {
  const pad = Math.max(end - start, 1000) * margin;
  [from, to] = [start - pad, end + pad];
  draw();
}

function zoom(factor, centre = (from + to) / 2) {
  factor = Math.min(Math.max(factor, 200 / (to - from)), (2 * last + 1000) / (to - from));
  show(centre - (centre - from) * factor, centre + (to - centre) * factor, 0);
}

function choose(index) {
  cards.forEach((card, other) => card.setAttribute("aria-pressed", other === index));
  shades = data.shades[index];
  marked = new Set(data.marked[index]);
  // Of many cases, a few from the middle show more than a blur of all.
  const first = shades.length > 40 ? shades.length >> 1 : 0;
  const shown = shades.length > 40 ? shades.slice(first, first + 16) : shades;
  const [start, end] = [shown[0][0], shown[shown.length - 1][1]];
  if (shown === shades && data.steady[1] - data.steady[0] < 20 * (end - start)) {
    show(Math.min(start, data.steady[0]), Math.max(end, data.steady[1]));
  } else show(start, end, 0.2);
}

function describe(pointer) {
  const lane = pointer.offsetX > GUTTER && lanes[Math.floor((pointer.offsetY - AXIS) / ROW)];
  const event = lane && lane.events[firstReaching(lane, toTime(pointer.offsetX - 2))];
  tip.hidden = !event || event[0] > toTime(pointer.offsetX + 2);
  if (tip.hidden) return;
  tip.textContent = `${data.labels[event[2]][1]}\n${duration(event[1])}`;
  tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${pointer.clientY + 16}px`;
}

let grabbed = null;
canvas.onpointerdown = (pointer) => {
  grabbed = toTime(pointer.offsetX);
  canvas.setPointerCapture(pointer.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => (grabbed = null);
canvas.onpointerleave = () => (tip.hidden = true);
canvas.onpointermove = (pointer) => {
  if (grabbed === null) return describe(pointer);
  const shift = grabbed - toTime(pointer.offsetX);
  show(from + shift, to + shift, 0);
};
canvas.addEventListener("wheel", (wheel) => {
  if (wheel.offsetX < GUTTER) return;
  wheel.preventDefault();
  zoom(Math.exp(wheel.deltaY * (wheel.deltaMode ? 0.08 : 0.002)), toTime(wheel.offsetX));
}, { passive: false });
document.getElementById("steady").onclick = () => show(...data.steady);
document.getElementById("whole").onclick = () => show(0, last);
document.getElementById("in").onclick = () => zoom(0.5);
document.getElementById("out").onclick = () => zoom(2);
cards.forEach((card, index) => {
  card.onclick = () => choose(index);
  card.onkeydown = (key) => key.key === "Enter" && choose(index);
});
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = draw;

if (lanes.length === 0) document.getElementById("timeline").hidden = true;
else if (cards.length > 0) choose(0);
else if (data.steady[1] > data.steady[0]) show(...data.steady);
else show(0, last);
