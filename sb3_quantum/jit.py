"""The decorator of every Numba kernel in the package, and the one place that uses Numba's private names."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import config, njit
from numba.core.codegen import get_host_cpu_features

PACKAGE_PREFIX = "sb3_quantum."
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on its first call, without the GIL, and keep the machine code on disk.

    Numba inlines the kernels that a kernel calls, but watches only the caller's own file. So the cache is stamped
    with every module that the kernel can reach. Where no folder is writable, each process compiles anew.

    :param function: a function that Numba can compile in nopython mode.
    :return: Numba's dispatcher, which Python and other kernels call as they would call ``function``.
    """
    compiled: Any = njit(**OPTIONS)(function)
    with suppress(RuntimeError):  # Numba found no writable folder
        compiled.enable_caching()
        compiled._cache._cache_file._source_stamp = _source_stamp(sys.modules[function.__module__])
    return compiled


def target_features() -> str:
    """The instruction sets that Numba compiles for, such as ``+avx2,-avx512f``: this processor's, or the user's choice."""
    chosen: str | None = vars(config)["CPU_FEATURES"]
    return get_host_cpu_features() if chosen is None else chosen


def _source_stamp(module: ModuleType) -> str:
    """Hash the source of ``module`` and of the package's modules that it takes functions or classes from, at any depth."""
    reached = [module]
    for importer in reached:  # the list grows as it is read
        for value in vars(importer).values():
            name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(name, str) and name.startswith(PACKAGE_PREFIX) and sys.modules[name] not in reached:
                reached.append(sys.modules[name])
    sources = [Path(inspect.getfile(each)).read_bytes() for each in reached]
    return hashlib.sha256(b"".join(sorted(sources))).hexdigest()
