"""A quicker start for the command line. A program that imports onnxdoctor is not affected.

Three quarters of `import onnx` can go to ml_dtypes, which only tensors of bfloat16 and narrower
types need. So the modules that load it are run when one of their names is first used. That changes
when they run and nothing else: a release of onnx that needs them at once is as slow as before.
"""

import atexit
import functools
import gc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# graphsurgeon's package imports its exporter; its graph classes import without it, from `.ir`.
DEFERRED = frozenset({"ml_dtypes", "onnx._mapping", "onnx_graphsurgeon"})


def tune_process() -> None:
    """For a process that is ours alone."""
    _defer_slow_imports()
    # A graph is millions of objects that all stay alive. By default the collector would look them
    # over again and again, and once more on the way out, for a third of the whole time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)


def _defer_slow_imports() -> None:
    if _Finder not in sys.meta_path and PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in DEFERRED else None
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _OnFirstUse(name, spec.origin)
        return spec


class _OnFirstUse(SourceFileLoader):
    """Unlike importlib's LazyLoader, lets a package's submodules be imported without running it."""

    def exec_module(self, module: ModuleType) -> None:
        run = functools.partial(super().exec_module, module)

        def first_use(name: str) -> Any:
            del module.__getattr__
            run()
            return getattr(module, name)

        module.__getattr__ = first_use  # type: ignore[method-assign]
