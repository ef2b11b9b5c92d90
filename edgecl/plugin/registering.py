"""Making a method known by its name."""

from typing import TypeVar

from edgecl.errors import InputError
from edgecl.methods.method import Method
from edgecl.methods.registry import METHODS

MethodClass = TypeVar("MethodClass", bound=type[Method])


def register_method(method: MethodClass) -> MethodClass:
    """Lets this program's recipes and state files name a subclass of `Method`. It can be a decorator."""
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"register_method takes a subclass of edgecl.plugin.Method, not {method!r}")
    METHODS.add(method())
    return method
