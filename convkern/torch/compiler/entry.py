"""Makes the backend's name known to Dynamo where the package is imported but not installed.

Dynamo takes a second to import, so its table of backends gets the entry only once it exists.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import EntryPoint
from types import ModuleType

ENTRY_POINT = EntryPoint(
    "convkern", "convkern.torch.compiler.backend:compile_graph", "torch_dynamo_backends"
)
"""It is the one that `pyproject.toml` declares."""
REGISTRY = "torch._dynamo.backends.registry"


def register() -> None:
    if registry := sys.modules.get(REGISTRY):
        _enter(registry)
    else:
        sys.meta_path.insert(0, _Finder())


def _enter(registry: ModuleType) -> None:
    """`register_backend` would clash with the installed entry point, which may be loading us."""
    registry._BACKENDS.setdefault(ENTRY_POINT.name, ENTRY_POINT)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _enter(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == REGISTRY else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec
