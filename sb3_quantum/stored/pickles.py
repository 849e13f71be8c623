"""Read what a pickle says without running it: no class or function that it names is imported or called."""

import io
import pickle
from typing import Any, ClassVar, Self

import numpy as np


class Inert:
    """Stands in for an object in a pickle, and only records how that would have been built.

    Each class or function that the pickle names becomes a subclass of this one, and calling it gives an instance.

    :ivar name: the dotted name of the class or function.
    :ivar arguments: the positional arguments that it was called with.
    :ivar state: what the pickle would have passed to ``__setstate__``, which is usually the object's ``__dict__``.
    """

    name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: object, **_: object) -> Self:
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: object) -> None:
        self.state = state

    def _ignore(self, *_: object) -> Self:
        return self

    # A pickle may go on to call an object, or to fill it like a dict or a list.
    __call__ = __setitem__ = append = extend = _ignore


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"name": f"{module}.{name}"})


def read_inert(content: bytes) -> Any:
    """Read a pickle without running any of it.

    :param content: the pickle.
    :return: its numbers, text, lists and dicts, with an :class:`Inert` in the place of every other object.
    :raises ValueError: if it is not a whole pickle.
    """
    try:
        return _InertUnpickler(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"it is not a whole pickle ({error})") from error


def as_floats(value: Inert | float) -> np.ndarray:
    """Rebuild a NumPy array or scalar of floats that :func:`read_inert` has read.

    :param value: the stand-in, or a plain float.
    :return: the array, which has no axes for a scalar.
    """
    if not isinstance(value, Inert):
        return np.array(float(value))

    # NumPy pickles the raw bytes, the dtype and the shape in one of three ways.
    if value.name.endswith(".scalar"):
        dtype, content = value.arguments
        shape = ()
        order = "C"
    elif value.name.endswith("._frombuffer"):  # pickle protocol 5
        content, dtype, shape, order = value.arguments[:4]
    else:  # earlier protocols
        _, shape, dtype, is_fortran, content = value.state
        order = "F" if is_fortran else "C"
    code = {"f4": "<f4", "f8": "<f8"}[dtype.arguments[0]]
    return np.frombuffer(content, code).reshape(shape, order="F" if order == "F" else "C")
