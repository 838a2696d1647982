// The differential flame graph. Only boxes wide enough to see become elements, so a large tree draws at once.

import { abridged, duration, element, showDetails } from "page/text.js";
import { KINDS } from "page/tree.js";

const ROW = 22;
const ANCESTORS = 3; // shown above the box that is zoomed into
const DEEPEST = 24;
const NARROWEST = 1.5; // pixels
const CHANGES = { 1: "slower", "-1": "faster" };
const MARKS = { slower: "▲ ", faster: "▼ " };

export class Flame {
  constructor(section, tree, onPick) {
    this.tree = tree;
    this.onPick = onPick;
    this.area = section.querySelector(".flame");
    this.details = section.querySelector(".details");
    this.widths = tree.width;
    this.root = this.cursor = tree.home;
    this.lit = null;
    const nodeAt = (event) => Number(event.target.closest("[data-node]")?.dataset.node ?? -1);
    this.area.addEventListener("click", (event) => nodeAt(event) >= 0 && this.pick(nodeAt(event)));
    this.area.addEventListener("pointermove", (event) => nodeAt(event) >= 0 && this.describe(nodeAt(event)));
    this.area.addEventListener("pointerleave", () => this.describe(this.cursor));
    this.area.addEventListener("keydown", (event) => this.onKey(event));
    section.querySelector(".widths")?.addEventListener("change", (event) => {
      this.widths = tree.times[event.target.value] ?? tree.width;
      this.draw();
    });
    new ResizeObserver(() => this.area.clientWidth !== this.drawnWidth && this.draw()).observe(this.area);
    this.show(null, tree.home);
  }

  /** Fades all but the `lit` nodes, and zooms into `root`. */
  show(lit, root = this.root, cursor = root) {
    Object.assign(this, { lit, root, cursor });
    this.draw();
    this.describe(cursor);
  }

  pick(node) {
    this.root = this.cursor = node;
    this.onPick(node);
  }

  draw() {
    const { tree, widths } = this;
    this.drawnWidth = this.area.clientWidth;
    const path = tree.path(this.root).filter((node) => node === 0 || widths[node] > 0);
    const root = path.pop();
    const boxes = path.slice(-ANCESTORS).map((node, row) => this.box(node, row, 0, this.drawnWidth, true));
    const scale = this.drawnWidth / Math.max(widths[root], 1);
    const waiting = [[root, boxes.length, 0]];
    let rows = 0;
    while (waiting.length) {
      const [node, row, left] = waiting.pop();
      boxes.push(this.box(node, row, left, widths[node] * scale, false));
      rows = Math.max(rows, row + 1);
      let next = left;
      for (const child of row < DEEPEST ? tree.children[node] : []) {
        if (widths[child] * scale >= NARROWEST) waiting.push([child, row + 1, next]);
        next += widths[child] * scale;
      }
    }
    this.area.replaceChildren(...boxes);
    // It never shrinks, or the page would jump under the pointer.
    this.rows = Math.max(this.rows ?? 0, rows);
    this.area.style.height = `${this.rows * ROW}px`;
  }

  box(node, row, left, width, isAncestor) {
    const { tree } = this;
    const change = CHANGES[tree.change[node]] ?? "";
    const name = width > 40 + 7 * tree.name[node].length ? tree.name[node] : tree.shortName(node);
    const marks = `${tree.origin[node] ? "◆ " : ""}${MARKS[change] ?? ""}`;
    const fitting = abridged(name, Math.floor((width - 11) / 7) - marks.length);
    // A letter or two of a name would only be clutter, unlike a layer's number.
    const isLegible = fitting === name || fitting.length > 3 || (!marks && width > 18 && /^…?\d+$/.test(fitting));
    const label = marks + (isLegible ? fitting : "");
    const box = element("div", `box kind${tree.kind[node]} ${change} ${tree.presence(node)}`, width > 12 ? label : "");
    if (width > 150 + 7 * Math.min(label.length, 30)) box.append(element("small", "", this.figures(node)));
    box.classList.toggle("narrow", width <= 30);
    box.classList.toggle("origin", Boolean(tree.origin[node]));
    box.classList.toggle("ancestor", isAncestor);
    box.classList.toggle("lit", Boolean(this.lit?.[node]));
    box.classList.toggle("faded", Boolean(this.lit) && !this.lit[node] && !isAncestor && node !== this.root);
    box.classList.toggle("cursor", node === this.cursor);
    box.dataset.node = node;
    box.style.cssText = `top:${row * ROW}px;left:${left}px;width:${width > 3 ? width - 1 : width}px`;
    return box;
  }

  figures(node) {
    return this.tree.times.map((side) => duration(side[node])).join(" → ");
  }

  describe(node) {
    const { tree } = this;
    const [base, comparison] = tree.times.map((side) => side[node]);
    const change = CHANGES[tree.change[node]];
    const module = tree.moduleOf(node);
    const hasSubmodules = tree.children[node].some((child) => tree.moduleOf(child) === child) && module === node;
    showDetails(this.details, tree.name[node], [
      KINDS[tree.kind[node]],
      tree.note[node],
      module !== undefined && module !== node && `in ${tree.name[module]}`,
      `${this.figures(node)} a step${comparison === undefined ? "" : ` (${duration(comparison - base, true)})`}`,
      hasSubmodules && "including submodules",
      tree.presence(node),
      change && `confirmed ${change}${module === node ? " in its own work" : ""}`,
      tree.origin[node] && "an error begins here",
    ]);
  }

  onKey(event) {
    const { tree, cursor } = this;
    const drawn = (nodes) => nodes.filter((node) => this.widths[node] > 0);
    const siblings = drawn(tree.children[tree.parent[cursor]] ?? [cursor]);
    const moves = {
      ArrowUp: tree.parent[cursor],
      ArrowDown: drawn(tree.children[cursor])[0],
      ArrowLeft: siblings[siblings.indexOf(cursor) - 1],
      ArrowRight: siblings[siblings.indexOf(cursor) + 1],
    };
    if (event.key === "Enter" || event.key === " ") this.pick(cursor);
    else if (!(event.key in moves)) return;
    else if (moves[event.key] >= 0)
      this.show(this.lit, tree.around([...new Set([this.root, moves[event.key]])]), moves[event.key]);
    event.preventDefault();
  }
}
