// The tree of modules, operators and kernels that both views draw. A parent comes before its children.

export const KINDS = ["", "module", "operator", "kernel", "idle time"];

export class Tree {
  constructor(columns, names) {
    Object.assign(this, columns);
    this.size = this.parent.length;
    this.name = columns.name.map((id) => names[id]);
    this.note = columns.note.map((id) => names[id]);
    this.children = this.parent.map(() => []);
    for (let node = 1; node < this.size; node++) this.children[this.parent[node]].push(node);
  }

  /** The name for a narrow box: `attn` under `blocks.2`, and `mm` for `aten::mm`. */
  shortName(node, name = this.name[node]) {
    const outer = `${this.name[this.parent[node]]}.`;
    return name.startsWith(outer) ? name.slice(outer.length) : name.replace(/^aten::/, "");
  }

  /** The nodes from the root down to this one. */
  path(node) {
    const path = [];
    for (let above = node; above >= 0; above = this.parent[above]) path.push(above);
    return path.reverse();
  }

  /** The node itself if it is a module, or else the innermost module above it, if there is one. */
  moduleOf(node) {
    return this.path(node).findLast((above) => KINDS[this.kind[above]] === "module");
  }

  /** A flag for each node: whether it is one of these or lies under one. */
  under(nodes) {
    const flags = new Uint8Array(this.size);
    for (const node of nodes) flags[node] = 1;
    for (let node = 1; node < this.size; node++) flags[node] |= flags[this.parent[node]];
    return flags;
  }

  /** The innermost node that holds all of these. */
  around(nodes) {
    const held = new Uint32Array(this.size);
    for (const node of nodes) held[node] = 1;
    for (let node = this.size - 1; node > 0; node--) {
      if (held[node] === nodes.length) return node;
      held[this.parent[node]] += held[node];
    }
    return 0;
  }

  /** "added" or "removed" if only one of two runs has the node. */
  presence(node) {
    if (this.times.length < 2) return "";
    const [base, comparison] = this.times.map((side) => side[node] > 0);
    return base === comparison ? "" : base ? "removed" : "added";
  }
}
