"""The text of a spec and of `--set`: YAML as people mean it, with names and paths kept as they were typed."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rsic.errors import InputError
from rsic.spec.declaration import Trait, having
from rsic.spec.schema import SETTINGS
from rsic.spec.validation import plain_key

MOST_BYTES = 256 * 1024
MOST_NESTING = 16

OWN_KEYS = having(Trait.PER_DATASET, SETTINGS)

_LITERAL = ("name", *having(Trait.PATH, SETTINGS))  # not parsed as YAML, because a path may contain # or a colon
_TEXTS = (*_LITERAL, "columns", "split_by", "group_by", "weights", "outside")
_TEXT_TAG, _NUMBER_TAGS = "tag:yaml.org,2002:str", [f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "bool")]


class _Loader(yaml.SafeLoader):
    """Rejects repeated keys, which YAML accepts silently, and deep nesting, which is slow to parse."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise yaml.MarkedYAMLError(None, None, f"nested deeper than {MOST_NESTING} levels", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                raise yaml.MarkedYAMLError(None, None, "a key must be a plain word", key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f'"{key.value}" is set twice', key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as text, 2024-05-01 as a date and 010 as eight. Nobody who writes a spec means that.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor(
    "tag:yaml.org,2002:int",
    lambda _, node: int(node.value) if re.fullmatch(r"[-+]?\d[\d_]*", node.value) else node.value,
)


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments, whose values are YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f'--set {assignment}: write KEY=VALUE, such as epochs=10 or "gamma=[0.1, 0.2]".')
        lists_datasets = plain_key(key) == "dataset" and text.strip()[:1] + text.strip()[-1:] in ("[]", "{}")
        is_literal = plain_key(key) in _LITERAL and not lists_datasets
        overrides[key] = text if is_literal else _parse(text, f"--set {key}", plain_key(key.partition(".")[0]))
    return overrides


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Pass the path of a YAML spec.") from error
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 1024} KiB, the limit for a spec. Is it the right file?")
    document = _parse(data, str(path))
    if not isinstance(document, dict):
        raise InputError(f'{path} has no settings. Write one "key: value" per line, such as "dataset: data/ucm".')
    return with_plain_keys(document, str(path))


def _parse(text: bytes | str, origin: str, key: str = "") -> Any:
    """`key` is the setting whose value this is, unless it is a whole spec."""
    try:
        if (node := (loader := _Loader(text)).get_single_node()) is None:
            return None
        _keep_as_typed(node, key, set())
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context})" if error.context else ""
        near = (error.problem_mark and error.problem_mark.get_snippet(indent=0)) or ""
        quoted = f" near {near.splitlines()[0]!r}" if near.strip(" ^\n") else ""
        buffer = getattr(error.problem_mark, "buffer", None) or ""
        hidden = " The text contains a no-break space. Type a normal space." if "\xa0" in buffer else ""
        raise InputError(f"{origin}, line {line}: {error.problem}{context}. Fix the YAML{quoted}.{hidden}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not YAML text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None


def _keep_as_typed(node: yaml.Node, key: str, seen: set[tuple[int, str]]) -> None:
    """YAML reads the name 1.10 as 1.1, the folder 2021_06 as 202106, and the column `on` as true."""
    if (id(node), key) in seen:  # aliases can make a small file into a huge tree
        return
    seen.add((id(node), key))
    if isinstance(node, yaml.ScalarNode):
        node.tag = _TEXT_TAG if key in _TEXTS and node.tag in _NUMBER_TAGS else node.tag
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_as_typed(item, key, seen)
    else:
        for name, value in node.value:
            _keep_as_typed(name, key, seen)
            inner = plain_key(name.value)
            _keep_as_typed(value, inner if not key or (key == "dataset" and inner in OWN_KEYS) else key, seen)


def with_plain_keys(given: Mapping[Any, Any], origin: str) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, value in given.items():
        if plain_key(key) in plain:
            raise InputError(f'{origin}: "{plain_key(key)}" is set twice, in different spellings. Remove one.')
        plain[plain_key(key)] = value
    return plain
