"""Read YAML, and the Python expressions that RL Zoo's files hold as text, without running any code."""

import ast
import math
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from sb3_quantum import checks, storage
from sb3_quantum.config.names import names_a_class

MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 100_000
PYTHON_TAG = "tag:yaml.org,2002:python/"
OBJECT_MARK = "!"  # begins the text that stands for a Python object
# The keys whose text Zoo evaluates as Python.
EVALUATED = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs", "monitor_kwargs", "normalize")


class Loader(yaml.SafeLoader):
    """Safe YAML in which ``1e-4`` is a number, ``064`` is 64, and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Build a mapping, and refuse a repeated key. PyYAML would silently keep the last value."""
        if not hasattr(node, "merged"):
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Resolve the merge keys, ``<<``, of a mapping."""
        super().flatten_mapping(node)
        vars(node)["merged"] = True  # from here on, keys may repeat those that `<<` brought in
        if len(node.value) > MAX_YAML_VALUES:  # PyYAML up to 6.0.3 keeps the repeats, which double with each level
            raise ValueError(f"`<<` brings in more than {MAX_YAML_VALUES:,} keys")

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """Build an integer. YAML 1.1 would read a leading zero as octal, and ``1:30`` in base 60; here that stays text."""
        if ":" in node.value:
            return node.value
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)


def _construct_list(loader: Any, node: Any) -> list[Any]:
    return loader.construct_sequence(node, deep=True)


def _construct_ordered_dict(loader: Loader, node: yaml.Node) -> dict[str, Any]:
    """RL Zoo saves its files as an ``OrderedDict``, whose one argument is a list of pairs."""
    return dict(*_construct_list(loader, node))


def _construct_name(loader: object, tag: str, node: yaml.Node) -> str:
    """Replace a class, whose tag is ``name:a.B``, with that name. Replace any other object with its marked tag."""
    return tag.removeprefix("name:") if tag.startswith("name:") else OBJECT_MARK + tag


# A resolver gives a tag to the plain text that matches its pattern. Its last argument lists the possible first characters.
Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), list("-+.0123456789"))
Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), list("-+0"))
Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_decimal)
Loader.add_constructor(f"{PYTHON_TAG}object/apply:collections.OrderedDict", _construct_ordered_dict)


class SavedFileLoader(Loader):
    """The loader for the files that RL Zoo saves. They can hold Python objects, which become text and are never built."""


SavedFileLoader.add_multi_constructor(PYTHON_TAG, _construct_name)
SavedFileLoader.add_constructor(f"{PYTHON_TAG}tuple", _construct_list)


def read_yaml(path: Path, loader: type[Loader] = Loader) -> dict[str, Any]:
    """Read a YAML file that holds one mapping.

    :param path: the file to read.
    :param loader: :class:`Loader` for a setting, or :class:`SavedFileLoader` for a file that RL Zoo has saved.
    :return: the mapping.
    :raises ValueError: if the file holds anything else, or is beyond ``MAX_YAML_BYTES`` or ``MAX_YAML_VALUES``.
    """
    content = storage.read_at_most(path, MAX_YAML_BYTES)
    try:
        data = yaml.load(content, loader)
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid, plain YAML: {error}") from error
    if not isinstance(data, dict):
        raise ValueError(f"{path} must hold a YAML mapping, not a {type(data).__name__}")
    checks.require_small(path, data, MAX_YAML_VALUES)
    return data


def split_assignments(assignments: Iterable[str], form: str) -> Iterator[tuple[str, str]]:
    """Split command-line arguments of the form ``key=text``.

    :param assignments: the arguments.
    :param form: the expected form, for the error message.
    :return: the key and the text of each.
    :raises ValueError: if a side is missing, or a key is given twice.
    """
    seen = set()
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise ValueError(f"Expected {form}, not {assignment!r}")
        if key in seen:
            raise ValueError(f"{key} is given twice")
        seen.add(key)
        yield key, text


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read command-line arguments of the form ``key=value``, whose values are YAML.

    :param assignments: the arguments.
    :return: the values by key.
    :raises ValueError: if an argument is malformed or too large, or a key is given twice.
    """
    result = {}
    for key, value in split_assignments(assignments, "key=value"):
        try:
            result[key] = yaml.load(value, Loader)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            assignment = f"{key}={value}"
            raise ValueError(f"The value in {assignment!r:.200} is not valid YAML: {error}") from error
        checks.require_small(key, result[key], MAX_YAML_VALUES)
    return result


def expression_as_data(key: str, value: Any) -> Any:
    """Turn a Python expression in a setting into plain data, without running it.

    :param key: the setting's key.
    :param value: its value, such as ``"dict(net_arch=[64], activation_fn=nn.ReLU)"``.
    :return: the data, with classes by name. ``value`` is returned as it is if RL Zoo would not evaluate it, or if only running
        it could tell what it means.
    """
    if key not in EVALUATED or not isinstance(value, str):
        return value
    try:
        return _node_as_data(ast.parse(value.strip(), mode="eval").body, key)
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return value


def _node_as_data(node: ast.expr, key: object) -> Any:
    """Extend ``ast.literal_eval`` to what RL Zoo's files use. ``key`` is the option whose value the node is."""
    match node:
        # dict(a=1), without **
        case ast.Call(func=ast.Name("dict"), args=[], keywords=keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _node_as_data(keyword.value, keyword.arg) for keyword in keywords}
        # {"a": 1}. For a ** the key is None, and literal_eval refuses the empty text.
        case ast.Dict(keys=key_nodes, values=values):
            names = [ast.literal_eval(key_node or "") for key_node in key_nodes]
            return {name: _node_as_data(value, name) for name, value in zip(names, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_node_as_data(item, None) for item in items]
        case ast.Attribute(value=ast.Name("np"), attr="inf"):
            return math.inf
        # nn.ReLU, where a class is expected
        case ast.Name() | ast.Attribute() if names_a_class(key):
            return _dotted_name(node)
    return ast.literal_eval(node)


def _dotted_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(value=owner, attr=name):
            return f"{_dotted_name(owner)}.{name}"
        case ast.Call(func=ast.Name("__import__"), args=[ast.Constant(str(module))], keywords=[]):
            return module.partition(".")[0]  # __import__("a.b") returns the top package, a
    raise ValueError("not a dotted name")
