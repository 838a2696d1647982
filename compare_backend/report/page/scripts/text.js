// Times as text, and elements that hold a trace's names as text only.

export function duration(nanoseconds, signed = false) {
  const size = Math.abs(nanoseconds);
  const [scale, unit] = size >= 1e10 ? [1e9, "s"] : size >= 1e5 || size === 0 ? [1e6, "ms"] : [1e3, "µs"];
  const digits = size >= 100 * scale ? 1 : size >= 10 * scale ? 2 : 3;
  const number = (size / scale).toLocaleString("en-US", { maximumFractionDigits: digits });
  return `${nanoseconds < 0 ? "−" : signed ? "+" : ""}${number} ${unit}`;
}

/** Cuts a name to this many characters. A layer's number stays, since it tells the layer from its neighbours. */
export function abridged(name, characters) {
  if (name.length <= characters) return name;
  if (name.endsWith(" (backward)")) return abridged(name.slice(0, -" (backward)".length), characters);
  const [, separator, number = ""] = /([. ]|_(?!0))(\d{1,3})$/.exec(name) ?? [];
  const kept = characters - number.length - 1;
  if (number && kept < 4) return separator === "_" && kept >= 0 ? `…${number}` : number;
  return kept < 2 ? `${name.slice(0, Math.max(characters - 1, 1))}…` : `${name.slice(0, kept)}…${number}`;
}

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Fills a view's line of details: a name in bold, then the facts that are not empty. */
export function showDetails(target, name, facts) {
  target.replaceChildren(element("b", "", name), element("span", "", facts.filter(Boolean).join(" · ")));
}
