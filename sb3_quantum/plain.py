"""Read-only plain data (dicts, lists, numbers and text), and the dotted names by which such data refers to code."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, TypeAlias

Options: TypeAlias = Mapping[str, Any]  # keyword arguments, as a YAML or JSON file can hold them


class _FrozenList(tuple[Any, ...]):
    """A frozen list. It has a class of its own so that :func:`thaw` can tell it from a real tuple."""


def freeze(value: Any) -> Any:
    """Make a read-only copy of nested dicts and lists.

    :param value: any value.
    :return: the copy. A value that is neither a mapping nor a list is returned as it is.
    """
    if isinstance(value, Mapping):
        return MappingProxyType({key: freeze(item) for key, item in value.items()})
    if isinstance(value, list):
        return _FrozenList(map(freeze, value))
    return value


def thaw(value: Any) -> Any:
    """Make a mutable copy of frozen data, for code that changes its arguments, as SB3 does with ``policy_kwargs``.

    :param value: any value, frozen or not.
    :return: the copy, made of new dicts and lists.
    """
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list | _FrozenList):
        return list(map(thaw, value))
    return value


@dataclass(frozen=True)
class Frozen:
    """Base for a frozen dataclass whose dicts and lists are read-only too."""

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, freeze(getattr(self, each.name)))


@dataclass(frozen=True)
class Component(Frozen):
    """A wrapper or a callback, as a setting names it.

    :param name: the dotted name of its class or function.
    :param kwargs: its keyword arguments.
    """

    name: str
    kwargs: Options = field(default_factory=dict)

    def build(self, *arguments: object) -> Any:
        """Import the class or function, and call it.

        :param arguments: the positional arguments, such as the env to wrap.
        :return: whatever the call returns.
        :raises NotFoundError: if the name cannot be imported.
        """
        return import_object(self.name)(*arguments, **thaw(self.kwargs))


class NotFoundError(ValueError):
    """A module or a file that a setting names is not there."""


def import_object(name: str) -> Any:
    """Import a module, or an object in a module.

    :param name: ``package.module``, ``package.module.name`` or ``package.module:name``.
    :return: the module or the object.
    :raises NotFoundError: if it does not exist.
    """
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise NotFoundError(f"Cannot import {name!r}: {error}") from error
