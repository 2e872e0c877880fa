"""YAML loaders for users' files."""

from typing import Any, ClassVar

import yaml

_MAX_DEPTH = 32


class StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys, which lose data, and aliases, which can expand without bound."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("YAML aliases are not accepted: write the value out")
        if self.depth > _MAX_DEPTH:
            raise yaml.YAMLError(f"the YAML is nested over the limit of {_MAX_DEPTH} levels")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            line_number = node.start_mark.line + 1
            raise yaml.YAMLError(f"a key is given twice, at or after line {line_number}")
        return mapping


class StringLoader(StrictLoader):
    """Keeps every scalar a string, so that `no` or `007` is a name or a path."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]
