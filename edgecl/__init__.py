"""Continual learning on small devices, within hard RAM, buffer and MAC limits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgecl.errors import DoesNotFit, InputError
from edgecl.version import __version__ as __version__

if TYPE_CHECKING:
    from edgecl.budget.limits import Limits
    from edgecl.export.onnx_file import export_onnx
    from edgecl.learner.learner import Learner, load

__all__ = ["DoesNotFit", "InputError", "Learner", "Limits", "export_onnx", "load"]

# Loaded on first use: importing torch takes seconds, and `edgecl --help` and `profile` do without it.
_MODULES = {
    "Learner": "edgecl.learner.learner",
    "Limits": "edgecl.budget.limits",
    "export_onnx": "edgecl.export.onnx_file",
    "load": "edgecl.learner.learner",
}


def __getattr__(name: str) -> Any:
    if name == "plugin":
        return import_module("edgecl.plugin")
    if name not in _MODULES:
        raise AttributeError(f"module 'edgecl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
