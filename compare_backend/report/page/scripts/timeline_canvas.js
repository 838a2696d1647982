// Paints the runs' typical steps on a canvas, one above the other, and tells which slice lies under a point.

import { abridged, duration } from "page/text.js";

export const GUTTER = 128; // pixels for the lanes' titles
const [AXIS, HEADING, ROW, LANE_GAP, SIDE_GAP] = [22, 24, 16, 4, 8];
const FONT = "11px system-ui, sans-serif";

export class TimelineCanvas {
  constructor(canvas, steps, names, tree) {
    Object.assign(this, { canvas, steps, names, tree });
    this.width = canvas.clientWidth;
    this.bands = []; // each lane, with its place on the canvas
    let top = AXIS;
    for (const step of steps) {
      step.top = top;
      top += HEADING;
      for (const lane of step.lanes) {
        const rows = 1 + lane.row.reduce((most, row) => Math.max(most, row), 0);
        this.bands.push({ step, lane, top, rows });
        top += rows * ROW + LANE_GAP;
      }
      step.bottom = top;
      top += SIDE_GAP;
    }
    canvas.style.height = `${top}px`;
  }

  get plotWidth() {
    return this.width - GUTTER;
  }

  /** `view` is the stretch of time that is shown; `isLit` is null when nothing is picked. */
  paint(view, isLit, cursor) {
    const { canvas } = this;
    this.width = canvas.clientWidth; // asking the browser for it at each slice would take most of the time
    const style = getComputedStyle(canvas);
    this.colours = new Proxy({}, { get: (known, name) => (known[name] ??= style.getPropertyValue(`--${name}`)) });
    this.x = (time) => GUTTER + ((time - view.from) / (view.to - view.from)) * this.plotWidth;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    pen.font = FONT;
    this.paintAxis(pen, view);
    for (const step of this.steps) this.paintHeading(pen, step);
    for (const band of this.bands) {
      pen.fillStyle = this.colours.muted;
      pen.fillText(fitted(pen, band.lane.title, GUTTER - 14), 8, band.top + ROW / 2);
      // What is lit is painted last, so that a narrow slice is not covered by its neighbours.
      const { lane } = band;
      this.paintSlices(
        pen,
        band,
        view,
        { alpha: isLit ? 0.35 : 1, plain: lane.kind },
        (slice) => !isLit?.(lane, slice),
      );
      if (isLit) this.paintSlices(pen, band, view, { alpha: 1, plain: "lit" }, (slice) => isLit(lane, slice));
    }
    if (cursor) this.paintCursor(pen, cursor);
  }

  paintAxis(pen, view) {
    const least = ((view.to - view.from) * 110) / this.plotWidth;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((times) => times * power >= least);
    const [scale, unit] = step >= 1e9 ? [1e9, "s"] : view.to >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
    const digits = Math.max(0, -Math.floor(Math.log10(step / scale) + 1e-9));
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
      const x = Math.round(this.x(tick * step));
      const label = `${((tick * step) / scale).toFixed(digits)} ${unit}`;
      pen.fillStyle = this.colours.rule;
      pen.fillRect(x, 4, 1, this.canvas.clientHeight);
      pen.fillStyle = this.colours.muted;
      if (x + 4 + pen.measureText(label).width < this.width) pen.fillText(label, x + 4, AXIS / 2);
    }
  }

  paintHeading(pen, step) {
    pen.fillStyle = this.colours.band;
    pen.fillRect(0, step.top, this.width, HEADING - LANE_GAP);
    pen.fillStyle = this.colours.ink;
    pen.font = `600 ${FONT}`;
    pen.fillText(step.length ? `${step.title}, ${duration(step.time)}` : step.title, 8, step.top + 10);
    pen.font = FONT;
    const end = this.x(step.length);
    if (step.length && end > GUTTER) pen.fillRect(Math.min(end, 1e5) - 1, step.top, 1, step.bottom - step.top);
  }

  paintSlices(pen, { lane, top, rows }, view, { alpha, plain }, isChosen) {
    const paintedUntil = new Float64Array(2 * rows); // a pixel is painted once, and once more for a change
    pen.globalAlpha = alpha;
    for (let slice = 0; slice < lane.start.length && lane.start[slice] < view.to; slice++) {
      if (lane.start[slice] + lane.length[slice] < view.from || !isChosen(slice)) continue;
      const [left, right] = this.edges(lane, slice);
      const [row, change] = [lane.row[slice], this.tree.change[lane.node[slice]] ?? 0];
      const layer = change ? rows + row : row;
      if (right < paintedUntil[layer] + 0.5) continue;
      paintedUntil[layer] = Math.max(right, left + 0.5);
      pen.fillStyle = this.colours[change ? (change > 0 ? "slower" : "faster") : plain];
      pen.fillRect(left, top + row * ROW, Math.max(right - left - (right - left > 3), 0.8), ROW - 1);
      const mark = change ? (change > 0 ? "▲ " : "▼ ") : "";
      if (right - left < (mark ? 14 : 30)) continue;
      pen.fillStyle = this.colours[change || plain === "lit" ? "on-change" : "ink"];
      const whole = this.names[lane.name[slice]];
      const name = right - left > 20 + 6 * whole.length ? whole : this.tree.shortName(lane.node[slice], whole);
      const label = right - left < 30 ? mark : mark + fitted(pen, name, right - left - 7 - 6 * mark.length);
      pen.fillText(label, left + 3, top + (row + 0.5) * ROW);
    }
    pen.globalAlpha = 1;
  }

  paintCursor(pen, { band, slice }) {
    const [left, right] = this.edges(band.lane, slice);
    pen.strokeStyle = this.colours.ink;
    pen.lineWidth = 2;
    if (right >= left) pen.strokeRect(left, band.top + band.lane.row[slice] * ROW, right - left, ROW - 1);
  }

  edges(lane, slice) {
    const right = Math.min(this.x(lane.start[slice] + lane.length[slice]), this.width);
    return [Math.max(this.x(lane.start[slice]), GUTTER), right];
  }

  /** The slice at a point, or within two pixels of it. */
  at(x, y) {
    const band = this.bands.find(({ top, rows }) => y >= top && y < top + rows * ROW);
    if (!band || x < GUTTER) return null;
    const row = Math.floor((y - band.top) / ROW);
    const within = (reach) => (own, slice) => {
      const [left, right] = this.edges(band.lane, slice);
      return own === row && left - reach <= x && x <= right + reach;
    };
    const slice = [0, 2].map((reach) => band.lane.row.findIndex(within(reach))).find((found) => found >= 0);
    return slice === undefined ? null : { band, slice };
  }
}

function fitted(pen, text, room) {
  const width = pen.measureText(text).width;
  return width <= room ? text : abridged(text, Math.floor((text.length * room) / width) - 1);
}
