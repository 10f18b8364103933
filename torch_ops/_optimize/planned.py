"""Subclasses whose forward runs a plan while one holds, and their base's forward otherwise."""

import functools
import itertools
import math
import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.jit._script import script
from torch.nn.modules.module import _has_any_global_hook

from torch_ops._optimize.plan import ANY_TENSOR, Plan, make_plan, required_tensors, script_methods

MAX_PLANS = 8  # of one module; state that keeps changing is not worth following
_SCRIPTED = itertools.count()


class Plans:
    """What a planned module keeps. Unless it `restores`, the user has chosen channels last."""

    def __init__(self, restores: bool) -> None:
        self.restores = restores
        self.made: list[Plan] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Plans, (self.restores,)

    def __deepcopy__(self, memo: object) -> "Plans":
        copy = Plans(self.restores)
        copy.made = list(self.made)
        return copy

    def find(
        self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Plan | None:
        if _has_any_global_hook():
            return None
        for plan in self.made:
            if plan.holds(module, args, kwargs):
                return plan
        if len(self.made) >= MAX_PLANS or torch.compiler.is_dynamo_compiling():
            return None
        self.made.append(plan := make_plan(module, args, kwargs, self.restores))
        return plan


def is_planned(module: nn.Module) -> bool:
    return "_plans" in vars(module) and hasattr(type(module), "_unplanned")


def prepare(module: Any) -> Plan:
    """Plans ahead, as torch.compile cannot: for the present modes, training and inference."""
    modules = list(module.modules())
    present = [each.training for each in modules]
    args = [ANY_TENSOR] * len(required_tensors(module._unplanned.forward))
    made = []
    for modes in dict.fromkeys([(*present,), (True,) * len(present), (False,) * len(present)]):
        try:
            for each, mode in zip(modules, modes, strict=True):
                each.training = mode
            made.append(make_plan(module, args, {}, module._plans.restores, inference=True))
        finally:
            for each, mode in zip(modules, present, strict=True):
                each.training = mode
    module._plans.made = made
    return made[0]


def _new(base: Any) -> Any:
    return base.__new__(planned_class(base))


def _reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
    return _new, (self._unplanned,), self.__getstate__()


class _Unannounced:
    """A base class that registers its subclasses is not told of ours."""

    def __init_subclass__(cls) -> None:
        pass


def _subclass(base: type, members: dict[str, Any], suffix: str = "") -> type:
    members = members | {"__module__": base.__module__, "__qualname__": base.__qualname__ + suffix}
    return types.new_class(
        base.__name__ + suffix, (_Unannounced, base), {}, lambda body: body.update(members)
    )


def _scriptable(module: Any, depth: float = 0) -> Any:
    """A view of the module that has its base class, or a subclass with the graph for a forward.

    Only modules at least `depth` below it get their graphs.
    """
    if not any(map(is_planned, module.modules())):
        return module
    base: Any = type(module)
    methods = {}
    if is_planned(module):
        base = module._unplanned
        methods = script_methods(module, base.forward, module._plans.restores) if depth <= 0 else {}
    # TorchScript tells classes apart by name.
    view: nn.Module = base.__new__(
        _subclass(base, methods, f"_{next(_SCRIPTED)}") if methods else base
    )
    vars(view).update(vars(module))
    vars(view).pop("_plans", None)
    view._modules = {
        name: None if child is None else _scriptable(child, math.inf if methods else depth - 1)
        for name, child in module._modules.items()
    }
    if methods:
        try:
            script(view)
        except RuntimeError:  # the graph has lost an annotation that TorchScript needs
            return _scriptable(module, 1)
    return view


@functools.cache
def planned_class(base: type[nn.Module]) -> Any:
    own_forward = base.forward

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        # A module that the class has made itself, such as a slice of a Sequential, has none.
        plans = self.__dict__.get("_plans")
        plan = None if plans is None else plans.find(self, args, kwargs)
        if plan is None or plan.run is None:
            return own_forward(self, *args, **kwargs)
        return plan.run(self, args, kwargs)

    # torch.compile limits how often it compiles one code object.
    forward.__code__ = forward.__code__.replace()
    members = {
        "forward": functools.wraps(own_forward)(forward),
        "_unplanned": base,
        "__prepare_scriptable__": _scriptable,
    }
    if base.__reduce__ is object.__reduce__ and base.__reduce_ex__ is object.__reduce_ex__:
        members["__reduce_ex__"] = _reduce
    return _subclass(base, members)
