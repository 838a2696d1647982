"""Translates the base's names into the comparison's, by `--tensor_name_map` and then by inferred pairs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

from compare_backend.accuracy.dumps.dump import CallNode, Key


class NameMap:
    """Call it with a module's name in the base to get its name in the comparison.

    A user's rule rewrites a prefix that ends at a dot, so `a.1` does not touch `a.10`, and a `*` carries any text over.
    The longest rule that matches is used. Rules that begin with `*` are all applied after it.
    """

    def __init__(self, names: Mapping[str, str]) -> None:
        ordered = sorted(names, key=lambda old: -len(old.replace("*", "")))
        self._prefixes = [(old, names[old]) for old in ordered if not old.startswith("*")]
        self._anywhere = [(old, names[old]) for old in ordered if old.startswith("*")]
        self.unused = list(names)
        self._modules: Mapping[str, str] = {}
        self._owners: Mapping[str, str] = {}

    def __call__(self, name: str) -> str:
        return self._modules.get(told := self._as_told(name), told)

    def extend(self, modules: Mapping[str, str], owners: Mapping[str, str]) -> None:
        """Set the inferred pairs, which apply to whole names after the user's rules.

        `modules` renames the modules that are called, and `owners` those that parameters belong to.
        """
        self._modules, self._owners = ({old: new for old, new in m.items() if old != new} for m in (modules, owners))

    def key(self, key: Key) -> Key:
        if not (self._prefixes or self._anywhere or self._modules or self._owners):
            return key
        if not key.role.of_parameter:
            return key._replace(call=key.call._replace(module=self(key.call.module)))
        module, slot = key.call.module, key.slot
        if self._prefixes or self._anywhere:
            module, _, slot = self._as_told(f"{module}.{slot}".lstrip(".")).rpartition(".")
        return Key(key.call._replace(module=self._owners.get(module, module)), key.role, slot)

    def tree(self, node: CallNode) -> CallNode:
        call = node.call._replace(module=self(node.call.module))
        return CallNode(call, [self.tree(child) for child in node.children], node.placed)

    def _as_told(self, name: str) -> str:
        """Apply the user's rules alone."""
        name = next((new for rule in self._prefixes if (new := self._rewritten(name, *rule)) is not None), name)
        for rule in self._anywhere:
            name = name if (new := self._rewritten(name, *rule)) is None else new
        return name

    def _rewritten(self, name: str, old: str, new: str) -> str | None:
        if not (match := _pattern(old).search(name)):
            return None
        if old in self.unused:
            self.unused.remove(old)
        carried = iter(match.groups())
        new = re.sub(r"\*", lambda _: next(carried), new)
        rest = name[match.end() :] if old else f".{name}".rstrip(".")
        return name[: match.start()] + (new + rest if new else rest.removeprefix("."))


@cache
def _pattern(old: str) -> re.Pattern[str]:
    """Compile a rule's left side. In a folder a name is "<file>/<tensor>", so it may also match after a slash."""
    prefix = "(.*?)".join(map(re.escape, old.split("*")))
    return re.compile(rf"(?:^|(?<=/)){prefix}(?=$|[.:#/])" if old else "^")
