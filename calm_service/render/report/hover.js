"use strict";
const tip = document.getElementById("tip");
const cursor = Object.assign(document.createElement("div"), { className: "cursor" });
const shown = (v) => String(Math.abs(v) < 1000 ? Number(v.toPrecision(4)) : Math.round(v));

// This mirrors `Axis.value`.
function valueAt({ lo, hi, centre, scale }, place) {
  if (scale === null) return lo + place * (hi - lo);
  const [start, end] = [lo, hi].map((v) => Math.asinh((v - centre) / scale));
  return centre + scale * Math.sinh(start + place * (end - start));
}

// The roundest value under the pointer is taken, so that the curves are read at exactly the value shown.
function pointedAt(chart, place) {
  const { lo, hi } = chart.axis;
  const value = valueAt(chart.axis, place);
  if (chart.whole) return Math.min(Math.max(Math.round(value), lo + 0.5), hi - 0.5);
  const unit = 10 ** Math.floor(Math.log10(valueAt(chart.axis, place + 0.01) - value));
  return Math.min(Math.max(Number((Math.round(value / unit) * unit).toPrecision(15)), lo), hi);
}

// A step has two points at each cut, and the later one holds there.
function heightAt({ x, y }, value) {
  const i = x.findLastIndex((v) => v <= value);
  if (x[i] === value || y[i] === null || y[i + 1] === null) return y[i];
  return y[i] + ((y[i + 1] - y[i]) * (value - x[i])) / (x[i + 1] - x[i]);
}

const nearest = (x, value) =>
  x.reduce((best, v, j) => (Math.abs(v - value) < Math.abs(x[best] - value) ? j : best), 0);

const amount = ({ factors }, v) => (factors ? `×${shown(Math.exp(v))}` : (v < 0 ? "" : "+") + shown(v));

function readings(chart, value) {
  const { name } = chart;
  if (chart.groups) return chart.groups[chart.places ? nearest(chart.places, value) : value];
  if (chart.nearest) {
    const texts = chart.lines.map(({ x, y }) => {
      const i = nearest(x, value);
      return `predicted ${shown(x[i])}, observed ${shown(y[i])}`;
    });
    return [name, texts];
  }
  if (value < chart.apart?.divide) {
    const { spots, values, heights } = chart.apart;
    const i = nearest(spots, value);
    return [`${name} = ${values[i]}`, heights.map((y) => (y[i] === null ? null : amount(chart, y[i])))];
  }
  value = Math.max(value, chart.lines[0].x[0]);
  const heights = chart.lines.map((line) => heightAt(line, value));
  const texts = heights.map((y) => (y === null ? null : amount(chart, y)));
  return [`${name} = ${chart.levels[value] ?? value}`, texts];
}

// A heat map gives the conditions of the cell under the pointer, and then its value.
function cellAt(chart, area, event) {
  const { across, up, values } = chart;
  const box = area.getBoundingClientRect();
  const bin = ({ edges, words }, place) =>
    Math.max(Math.min(edges.findLastIndex((edge) => edge <= place), words.length - 1), 0);
  const down = (event.clientY - box.top) / box.height;
  const column = bin(across, (event.clientX - box.left) / box.width);
  const row = bin(up, up.downwards ? down : 1 - down);
  return [`${across.words[column]} and ${up.words[row]}`, [amount(chart, values[row][column])]];
}

function hide() {
  tip.hidden = true;
  cursor.remove();
}

function show(figure, event) {
  const chart = (figure.chart ??= JSON.parse(figure.dataset.hover));
  const plot = event.target.closest(".plot");
  const row = event.target.closest("[data-place]");
  const cells = event.target.closest(".cells");
  if (!plot && !row && !cells) return hide();
  let value = Number(row?.dataset.place);
  if (plot) {
    const box = plot.getBoundingClientRect();
    const place = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
    value = pointedAt(chart, place);
    cursor.style.left = `${place * 100}%`;
    plot.append(cursor);
  }
  const [title, texts] = cells ? cellAt(chart, cells, event) : readings(chart, value);
  const keys = figure.querySelectorAll("li");
  const line = (text) => Object.assign(document.createElement("div"), { textContent: text });
  tip.replaceChildren(line(title));
  texts.forEach((text, i) => {
    if (text === null) return;
    const key = chart.nearest || chart.groups || !keys[i] ? "" : ` ${keys[i].textContent}`;
    tip.appendChild(line(text + key)).style.borderColor = chart.colours?.[i] ?? "";
  });
  tip.hidden = false;
  // At the left edge the tip takes its natural width, which is then measured.
  tip.style.left = 0;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const above = event.clientY - tip.offsetHeight - 12;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, room), 0)}px`;
  tip.style.top = `${above < 0 ? event.clientY + 20 : above}px`;
}

for (const figure of document.querySelectorAll("figure")) {
  figure.onpointermove = figure.onpointerdown = (event) => show(figure, event);
  figure.onpointerleave = (event) => event.pointerType === "touch" || hide();
}
addEventListener("scroll", hide);
