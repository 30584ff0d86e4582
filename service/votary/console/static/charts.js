// Line charts, drawn by uPlot in the page's colours. They follow their container's width and the theme.

import { h } from "./dom.js";
import uPlot from "./vendor/uplot/uPlot.esm.js";
import { dot } from "./widgets.js";

const FONT = "11px Inter, system-ui, sans-serif";

// A canvas cannot read CSS variables, so colours are looked up at each redraw.
const paint =
  (variable, alpha = "") =>
  () =>
    getComputedStyle(document.documentElement).getPropertyValue(variable).trim() + alpha;

/**
 * `lines` are `{label, colour, area, dash, width}`, with `colour` the name of a CSS variable. `band` shades
 * between two lines, by position from 1. `x` is `{label, format}`, or absent for time.
 * Returns the element, whose `show([xs, ...ys])` draws.
 */
export function chart({ title, lines, format, band, x, range, height = 150, signal }) {
  const axis = { stroke: paint("--muted"), font: FONT, ticks: { show: false } };
  const clock = (time) => new Date(time * 1000).toLocaleTimeString(undefined, { hourCycle: "h23" });
  const formatX = x?.format ?? clock;
  const readout = h("span.muted.readout");
  const read = ({ cursor: { idx }, data }) => {
    const values = () =>
      lines.flatMap(({ label }, i) => (label ? `${label} ${format(data[i + 1][idx])}` : []));
    readout.textContent = idx === null ? "" : [formatX(data[0][idx]), ...values()].join(" · ");
  };
  const options = {
    width: 300,
    height,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    hooks: { setCursor: [read] },
    scales: { x: { time: !x }, y: { range: range ?? ((_, low, high) => [0, high * 1.15 || 1]) } },
    axes: [
      {
        ...axis,
        size: 26,
        space: 70,
        grid: { show: false },
        label: x?.label,
        labelFont: FONT,
        labelSize: 16,
        values: (_, ticks) => ticks.map(formatX),
      },
      {
        ...axis,
        size: 52,
        grid: { stroke: paint("--line"), width: 1 },
        values: (_, ticks) => ticks.map(format),
      },
    ],
    series: [
      {},
      ...lines.map(({ colour, area, dash, width = 1.75 }) => ({
        stroke: paint(colour),
        fill: area ? paint(colour, "22") : undefined,
        dash,
        width,
        // A value between two gaps is on no line, so it is drawn as a point.
        points: { show: false, size: 5, fill: paint(colour), filter: (plot, i) => alone(plot.data[i]) },
      })),
    ],
    bands: band ? [{ series: band, fill: paint(lines[band[0] - 1].colour, "2b") }] : [],
  };
  const canvas = h("div.plot", { role: "img", "aria-label": title });
  const plot = new uPlot(options, [[], ...lines.map(() => [])], canvas);
  const sizes = new ResizeObserver(([{ contentRect }]) => plot.setSize({ width: contentRect.width, height }));
  sizes.observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(), { signal });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    plot.destroy();
  });

  const keys = lines.map(
    ({ label, colour, key = true }) => label && key && h("span", dot(`var(${colour})`), label),
  );
  const figure = h("figure.chart", h("figcaption", h("h3", title), h("span.keys", keys), readout), canvas);
  return Object.assign(figure, { show: (data) => plot.setData(data) });
}

function alone(values) {
  const absent = (i) => (values[i] ?? null) === null;
  return [...values.keys()].filter((i) => !absent(i) && absent(i - 1) && absent(i + 1));
}
