// Ties the findings, the search box and the two views together: what is picked in one lights up in all.

import { Flame } from "page/flame.js";
import { Timeline } from "page/timeline.js";
import { Tree } from "page/tree.js";

const data = JSON.parse(document.getElementById("data").textContent);
const tree = new Tree(data.tree, data.names);
const search = document.getElementById("search");
const status = document.getElementById("status");
const links = [...document.querySelectorAll("[data-link]")];
const flame = new Flame(document.getElementById("flame"), tree, (node) => pickNode(node, node));
const section = document.getElementById("timeline");
const timeline = section && new Timeline(section, data.steps, data.names, tree, pickSlice);

/** Lights these nodes in the flame graph, and their slices, or those with one of `names`, on the timeline. */
function light(lit, { root, cursor, names, slice, link, says = "" } = {}) {
  flame.show(lit, root, cursor);
  timeline?.show(lit && ((lane, one) => lit[lane.node[one]] || names?.[lane.name[one]]), slice);
  for (const button of links) button.setAttribute("aria-pressed", button.dataset.link === link);
  status.textContent = says;
}

function pickNode(node, root, slice) {
  search.value = "";
  const lit = node > tree.home ? tree.under([node]) : null;
  light(lit, { root, cursor: node, slice, says: lit ? tree.name[node] : "" });
}

function pickSlice(node, slice) {
  if (node < 0) return timeline.show(timeline.isLit, slice);
  pickNode(node, Math.max(tree.parent[node], 0), slice);
}

function pickLink(button) {
  if (button.getAttribute("aria-pressed") === "true") return clear();
  const { nodes, names, title } = data.links[button.dataset.link];
  const flags = (ids, size) => ids.reduce((all, id) => all.fill(1, id, id + 1), new Uint8Array(size));
  const cursor = nodes.length ? tree.around(nodes) : tree.home;
  search.value = "";
  light(flags(nodes, tree.size), {
    root: nodes.includes(cursor) ? Math.max(tree.parent[cursor], 0) : cursor,
    cursor,
    names: flags(names, data.names.length),
    link: button.dataset.link,
    says: title,
  });
  document.getElementById("views").scrollIntoView({ block: "start" });
}

function find() {
  const wanted = search.value.trim().toLowerCase();
  if (!wanted) return light(null);
  const matches = (text) => text.toLowerCase().includes(wanted);
  const nodes = [...tree.name.keys()].filter((node) => matches(tree.name[node]) || matches(tree.note[node]));
  const says = `${nodes.length.toLocaleString("en-US")} ${nodes.length === 1 ? "box matches" : "boxes match"}`;
  const root = tree.around([...new Set([tree.home, ...nodes])]);
  light(tree.under(nodes), { root, names: data.names.map(matches), says });
}

function clear() {
  search.value = "";
  light(null, { root: tree.home });
  timeline?.look(timeline.whole);
}

for (const button of links) button.addEventListener("click", () => pickLink(button));
search.addEventListener("input", find);
document.getElementById("clear").addEventListener("click", clear);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => timeline?.look(timeline.view));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") clear();
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
