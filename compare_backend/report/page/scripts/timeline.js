// The timeline's controls: zoom, pan and picking a slice, by pointer and by keyboard.

import { duration, showDetails } from "page/text.js";
import { GUTTER, TimelineCanvas } from "page/timeline_canvas.js";

const SHORTEST_VIEW = 200; // nanoseconds

export class Timeline {
  constructor(section, steps, names, tree, onPick) {
    Object.assign(this, { steps, names, tree, onPick });
    this.canvas = section.querySelector("canvas");
    this.details = section.querySelector(".details");
    this.range = section.querySelector(".range");
    this.drawing = new TimelineCanvas(this.canvas, steps, names, tree);
    this.whole = extent(this.slices(() => true));
    this.whole.from = Math.min(this.whole.from, 0);
    this.whole.to = Math.max(this.whole.to, ...steps.map((step) => step.length), SHORTEST_VIEW);
    this.actions = {
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.look(this.whole),
      f: () => this.fit(),
      n: () => this.visit(1),
      p: () => this.visit(-1),
      ArrowLeft: () => this.pan(-0.2),
      ArrowRight: () => this.pan(0.2),
      Enter: () => this.cursor && this.pick(this.cursor),
    };
    for (const button of section.querySelectorAll("[data-key]")) button.onclick = this.actions[button.dataset.key];
    this.listen();
    this.view = this.whole;
    this.show(null);
    new ResizeObserver(() => this.look(this.view)).observe(this.canvas);
  }

  listen() {
    const { canvas } = this;
    let drag = null;
    canvas.onkeydown = (event) => {
      if (!(event.key in this.actions) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.actions[event.key]();
    };
    canvas.onwheel = (event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!(sideways || event.ctrlKey || event.metaKey)) return; // scrolls the page
      event.preventDefault();
      if (sideways) this.pan(event.deltaX / this.drawing.plotWidth);
      else this.zoom(1.003 ** event.deltaY, (event.offsetX - GUTTER) / this.drawing.plotWidth);
    };
    canvas.onpointerdown = (event) => {
      drag = { x: event.offsetX, moved: 0 };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!drag) return this.describe(this.drawing.at(event.offsetX, event.offsetY) ?? this.cursor);
      this.pan((drag.x - event.offsetX) / this.drawing.plotWidth);
      drag = { x: event.offsetX, moved: drag.moved + Math.abs(drag.x - event.offsetX) };
    };
    canvas.onpointerup = (event) => {
      const found = drag?.moved < 4 && this.drawing.at(event.offsetX, event.offsetY);
      drag = null;
      if (found) this.pick(found);
    };
    canvas.onpointercancel = () => {
      drag = null;
    };
    canvas.onpointerleave = () => this.describe(this.cursor);
  }

  /** Fades all but the slices for which `isLit(lane, slice)` holds; null fades none. */
  show(isLit, cursor = null) {
    Object.assign(this, { isLit, cursor });
    this.lit = this.slices(isLit ?? ((lane) => lane.kind !== "host"));
    const inView = ({ band, slice }) => band.lane.start[slice] < this.view.to && end(band, slice) > this.view.from;
    this.look(this.lit.some(inView) ? this.view : this.whole);
    this.describe(cursor);
  }

  pick(found) {
    this.onPick(found.band.lane.node[found.slice], found);
  }

  /** The chosen slices of all lanes, in order of time. A band is a lane with its place on the canvas. */
  slices(isChosen) {
    const found = [];
    for (const band of this.drawing.bands) {
      for (const slice of band.lane.start.keys()) if (isChosen(band.lane, slice)) found.push({ band, slice });
    }
    return found.sort((one, other) => one.band.lane.start[one.slice] - other.band.lane.start[other.slice]);
  }

  /** Shows this stretch of time, moved and cut to lie within the step. */
  look({ from, to }) {
    const length = Math.min(Math.max(to - from, SHORTEST_VIEW), this.whole.to - this.whole.from);
    const start = Math.min(Math.max(from, this.whole.from), this.whole.to - length);
    this.view = { from: start, to: start + length };
    this.range.textContent = `${duration(length)} in view, from ${duration(start)}`;
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.drawing.paint(this.view, this.isLit, this.cursor));
  }

  zoom(factor, anchor = 0.5) {
    const { from, to } = this.view;
    const time = from + (to - from) * anchor;
    const limited = Math.max(factor, SHORTEST_VIEW / (to - from));
    this.look({ from: time - (time - from) * limited, to: time + (to - time) * limited });
  }

  pan(share) {
    const by = (this.view.to - this.view.from) * share;
    this.look({ from: this.view.from + by, to: this.view.to + by });
  }

  fit(slices = this.lit, margin = 0.05) {
    if (!slices.length) return;
    const { from, to } = extent(slices);
    this.look({ from: from - (to - from) * margin, to: to + (to - from) * margin });
  }

  /** Moves the cursor to the next or the previous lit slice, and brings it into view. */
  visit(direction) {
    const place = this.lit.findIndex(({ band, slice }) => band === this.cursor?.band && slice === this.cursor.slice);
    this.cursor = this.lit.at((place < 0 ? Math.min(direction, 0) : place + direction) % this.lit.length) ?? null;
    if (this.cursor) this.fit([this.cursor], 3);
    this.describe(this.cursor);
  }

  describe(found) {
    if (!found) return this.describeLit();
    const { lane, step } = found.band;
    const node = lane.node[found.slice];
    const module = this.tree.moduleOf(node);
    showDetails(this.details, this.names[lane.name[found.slice]], [
      `${step.label}, ${lane.title}`,
      `${duration(lane.length[found.slice])} from ${duration(lane.start[found.slice])}`,
      module !== undefined && module !== node && `in ${this.tree.name[module]}`,
    ]);
  }

  describeLit() {
    if (!this.isLit) return showDetails(this.details, "", ["Point at a slice to see its name and its time."]);
    if (!this.lit.length) return showDetails(this.details, "", ["Nothing of this shows in the steps drawn here."]);
    const counts = this.steps.map((step) => this.lit.filter(({ band }) => band.step === step).length);
    const facts = this.steps.map((step, side) => `${step.label} ${counts[side].toLocaleString("en-US")}`);
    showDetails(this.details, "Highlighted slices", facts);
  }
}

function end({ lane }, slice) {
  return lane.start[slice] + lane.length[slice];
}

function extent(slices) {
  return {
    from: slices.reduce((least, { band, slice }) => Math.min(least, band.lane.start[slice]), Infinity),
    to: slices.reduce((most, { band, slice }) => Math.max(most, end(band, slice)), -Infinity),
  };
}
