"""Reading a model's state during capture, and the guard that checks it before each run."""

import enum
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from torch_ops._optimize.code import Place, Program
from torch_ops._optimize.copying import HOOKS, callables_of, parts_of_model, reaches
from torch_ops._optimize.source import Refusal

_SIMPLE = (bool, int, float, str, type(None), type(...), torch.dtype, torch.device, enum.Enum)
_CODE = (FunctionType, BuiltinFunctionType, ModuleType, type)
_REGISTRIES = "_parameters", "_buffers", "_modules"
_WATCHERS = *HOOKS, "_compiled_call_impl"


def is_simple(value: object) -> bool:
    if type(value) in (tuple, torch.Size):
        return all(map(is_simple, value))  # type: ignore[call-overload]
    return isinstance(value, (*_SIMPLE, torch.memory_format))


@dataclass(frozen=True, eq=False)
class Ref:
    """An object that the captured code reaches from the module or a global, and fetches again."""

    value: Any
    place: Place
    module: nn.Module | None = None  # that it is, or whose own container it is


class State:
    """Every method adds to the guard what its answer depends on."""

    def __init__(self, root: nn.Module, for_script: bool) -> None:
        self._root = root
        self.for_script = for_script
        self.modes: dict[Place, bool] = {}  # each `training` flag that was read
        self.guard = Program("self, args, kwargs")
        # The modules that code which was not captured has had, or None if none has run.
        self.exposed: frozenset[int] | None = None

    def expect(self, expression: str, value: object) -> None:
        is_unique = value is None or isinstance(value, (bool, *_CODE))
        differs = f"{expression} {'is not' if is_unique else '!='} {self.guard.text_of(value)}"
        self.guard.add_once(f"if {differs}: return False")

    def ask(self, question: Callable[[], bool]) -> bool:
        self.expect(f"{self.guard.text_of(question)}()", answer := question())
        return answer

    def name_of(self, ref: Ref) -> str:
        return self.guard.fetch(ref.place)

    @functools.cached_property
    def _parts(self) -> set[int]:
        return parts_of_model(self._root)

    def expose(self, values: list[Any]) -> None:
        """Code that was not captured may change these, and any global, after the guard has run."""
        modules = [m for value in values if isinstance(value, nn.Module) for m in value.modules()]
        functions = [*values, *(function for m in modules for function in callables_of(m))]
        if any(reaches(function, self._parts) for function in functions):
            modules += self._root.modules()
        self.exposed = (self.exposed or frozenset()).union(map(id, modules + values))

    def _check_settled(self, ref: Ref) -> None:
        if self.exposed is None:
            return
        # A container that a module holds is as settled as that module.
        if ref.module is None or id(ref.module) in self.exposed or id(ref.value) in self.exposed:
            raise Refusal("it reads a value that an earlier call may have changed")

    def read(self, owner: Ref, value: Any, registry: str, key: object) -> Any:
        """Returns a simple value or code as it is, and anything else as a `Ref`."""
        place = Place(owner.place, registry, key)
        is_namespace = owner.place.parent is None and not isinstance(owner.value, nn.Module)
        if is_namespace and isinstance(value, _CODE):
            return value
        self._check_settled(owner)
        if is_simple(value) or isinstance(value, _CODE):
            self.expect(self.guard.expression_of(place), value)
            if key == "training" and isinstance(value, bool):
                self.modes[place] = value
            return value
        if isinstance(value, Tensor):
            self.expect(f"({self.guard.expression_of(place)} is None)", False)
        else:
            self.expect(f"type({self.guard.fetch(place)})", type(value))
        held = owner.module if isinstance(value, list | tuple | dict) else None
        return Ref(value, place, value if isinstance(value, nn.Module) else held)

    def has_attribute(self, ref: Ref, name: str) -> bool:
        self._check_settled(ref)
        self.expect(f"hasattr({self.name_of(ref)}, {name!r})", found := hasattr(ref.value, name))
        return found

    def stored_attribute(self, ref: Ref, name: str) -> Any:
        """Raises KeyError for one that a class or `__getattr__` has to work out."""
        own = getattr(ref.value, "__dict__", {})
        if inspect.isdatadescriptor(getattr(type(ref.value), name, None)):
            raise KeyError(name)
        for registry in _REGISTRIES if isinstance(ref.value, nn.Module) else ():
            if name in own[registry]:
                return self.read(ref, own[registry][name], registry, name)
        if name in _REGISTRIES:
            return Ref(own[name], Place(ref.place, Place.ATTRIBUTE, name), ref.module)
        return self.read(ref, own[name], Place.ATTRIBUTE, name)

    def expect_inherited(self, ref: Ref, name: str) -> None:
        self._check_settled(ref)
        self.expect(f"({name!r} in {self.name_of(ref)}.__dict__)", False)

    def is_watched(self, ref: Ref) -> bool:
        """Whether calling a module does more than run its forward."""
        self._check_settled(ref)
        watched = any(getattr(ref.value, name) for name in _WATCHERS)
        either = " or ".join(f"{self.name_of(ref)}.{name}" for name in _WATCHERS)
        self.expect(f"(not ({either}))", not watched)
        return watched or type(ref.value).__call__ is not nn.Module.__call__

    def contents(self, ref: Ref) -> Any:
        """A container's items, in a list, tuple or dict of its own."""
        self._check_settled(ref)
        value, name = ref.value, self.name_of(ref)
        iterate = getattr(type(value), "__iter__", None)
        if iterate in (nn.Sequential.__iter__, nn.ModuleList.__iter__, nn.ModuleDict.__iter__):
            self.expect(f"list({name}._modules)", list(value._modules))
            items = {k: self.read(ref, v, "_modules", k) for k, v in value._modules.items()}
            return items if isinstance(value, nn.ModuleDict) else list(items.values())
        if isinstance(value, dict) and all(map(is_simple, value)):
            self.expect(f"list({name})", list(value))
            return {k: self.read(ref, v, Place.ITEM, k) for k, v in value.items()}
        if type(value) not in (list, tuple):
            raise Refusal(f"it looks into a {type(value).__name__}")
        self.expect(f"len({name})", len(value))
        return type(value)(self.read(ref, v, Place.ITEM, i) for i, v in enumerate(value))
