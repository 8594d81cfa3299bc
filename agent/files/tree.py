"""YAML and JSON as a tree that keeps each scalar's spelling and line, within stated limits."""

import codecs
import json
import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from agent.core.errors import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 40
MAX_ALIASES = 1000
MAX_VALUES = 200_000  # With aliases expanded.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True, slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    size: int = 1
    literal: bool = False  # A block after |, whose lines are the file's next ones.


def problem(line: int, reason: str, remedy: str, field: str = "") -> InputError:
    return InputError(reason, remedy=remedy, field=field, source=f"line {line}")


def read_file(path: Path) -> list[Node]:
    """The documents of a file, or of standard input for `-`. Errors leave naming the file to the caller."""
    try:
        if str(path) == "-":
            return parse(sys.stdin.buffer.read(MAX_BYTES + 1))
        with path.open("rb") as file:
            if stat.S_ISCHR(os.fstat(file.fileno()).st_mode) and file.isatty():
                raise InputError("this is a terminal", remedy="name a file")
            return parse(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", remedy="check the path and its permissions") from error


def parse(data: bytes) -> list[Node]:
    if len(data) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB", remedy="split it into several files")
    text = _decode(data)
    try:
        documents = _Reader(text).documents()
    except yaml.YAMLError as error:
        if (rewritten := _as_json(text)) is None:
            raise _syntax_error(error, text) from error
        documents = _Reader(rewritten).documents()
    if not documents:
        # More often a failed redirection, or a file caught half-written, than a wish to remove everything.
        raise InputError(
            "it is empty", remedy="remove the file, or write `kind: List` and `items: []` to ask for nothing"
        )
    return documents


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _BOMS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise problem(line, f"this is not {encoding.upper()} text", "save the file as UTF-8") from error
    # Files joined with `cat` have a byte-order mark in the middle too.
    return text.replace("\ufeff", "")


def _as_json(text: str) -> str | None:
    """JSON that YAML parsers refuse (tabs, surrogate pairs), in a form that they take."""
    try:
        return json.dumps(json.loads(text, parse_float=str), ensure_ascii=False, indent=1).encode().decode()
    except (ValueError, RecursionError):
        return None


def _too_deep(line: int) -> InputError:
    return problem(line, f"it is nested deeper than the limit of {MAX_DEPTH}", "flatten it")


def _syntax_error(error: yaml.YAMLError, text: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return InputError("it holds characters that are not text", remedy="save it as plain YAML or JSON")
    if "nesting depth" in str(error):  # The parser reads ahead, and may reach its own limit first.
        return _too_deep(mark.line + 1)
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    remedy = "indent with spaces, not tabs" if "\t" in line else "check the indentation, quotes and brackets there"
    if "\u00a0" in text:
        remedy = "replace the file's non-breaking spaces with plain ones"
    elif "```" in text:
        remedy = "remove the ``` lines"
    return problem(mark.line + 1, f"this is not valid YAML or JSON: {getattr(error, 'problem', '')}", remedy)


class _Reader:
    """Builds the tree from parser events, so that a limit is noticed before the work is done."""

    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, Node] = {}
        self._aliases = 0
        self._values = 0

    def documents(self) -> list[Node]:
        nodes = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        return [node for node in nodes if node.value is not None]

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        before = self._values
        self._count(1, line)
        value: str | list[Node] | dict[str, Node] | None
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.implicit[0] and event.value in ("", "~", "null", "Null", "NULL") else event.value
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            value = _mapping(children) if isinstance(event, yaml.MappingStartEvent) else children
        node = Node(value, line, self._values - before, getattr(event, "style", None) == "|")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, line: int) -> Node:
        self._aliases += 1
        if self._aliases > MAX_ALIASES:
            raise problem(line, f"it has more aliases than the limit of {MAX_ALIASES}", "write the values out")
        if name not in self._anchors:
            raise problem(line, f"alias *{name} refers to nothing that ends before it", f"define &{name} first")
        self._count(self._anchors[name].size, line)
        return self._anchors[name]

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            reason = f"with aliases expanded, it has more values than the limit of {MAX_VALUES}"
            raise problem(line, reason, "use fewer aliases, or split the file")


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise problem(key.line, "a key is not text", "fill in any template first, or quote the value")
        if key.value == "<<":
            for part in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(part.value, dict):
                    raise problem(key.line, "<< is not given a mapping", "merge only mappings")
                merged = part.value | merged
        elif key.value in own:
            raise problem(key.line, f"{key.value!r} is given twice", "keep one, or put --- between two objects")
        else:
            own[key.value] = Node(value.value, key.line, value.size, value.literal)
    return merged | own
