"""One call that moves a whole model to myops."""

from collections.abc import Iterator
from typing import Any, Literal, overload

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from torch_ops import nn as ours
from torch_ops._optimize import rewrite
from torch_ops._optimize.copying import Model, copied
from torch_ops._optimize.planned import Plans, is_planned, planned_class, prepare
from torch_ops._optimize.rewrite import Note
from torch_ops._optimize.source import names_reached, package_of, tests_types

_REPLACEMENTS: dict[type, type[nn.Module]] = {
    getattr(nn, name): cls
    for name, cls in vars(ours).items()
    if isinstance(cls, type) and package_of(cls) == "torch_ops" and hasattr(nn, name)
}
_FUSED = (*_REPLACEMENTS, nn.modules.batchnorm._BatchNorm, nn.LayerNorm)


class Report(list[Note]):
    """Each note has a `module`, whether it was `replaced`, and a `text` on how or why not."""

    def __str__(self) -> str:
        width = max((len(note.module) for note in self), default=0)
        verbs = {True: "replaced", False: "left    "}
        lines = (f"{verbs[n.replaced]}  {n.module or '.':{width}}  {n.text}" for n in self)
        return "\n".join(lines)


def _obstacle(module: nn.Module) -> str:
    """Why the module's class has to stay."""
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript"
    if isinstance(module, torch.fx.GraphModule):
        return "it is a GraphModule, whose class writes its own forward"
    if parametrize.is_parametrized(module):
        return "it is parametrized"
    if isinstance(module, LazyModuleMixin):
        return "it is lazy, and has not run yet"
    if "forward" in vars(module):
        return "its forward was replaced"
    weight = module._parameters.get("weight")
    if weight is not None and type(module) in _REPLACEMENTS:
        is_plain = package_of(type(weight)) == "torch" and weight.is_floating_point()
        return "" if is_plain else "its weight is not a plain floating tensor"
    return ""


def _has_work(module: nn.Module) -> bool:
    return any(
        isinstance(part, _FUSED) or not names_reached(part).isdisjoint(rewrite.NAMES)
        for part in module.modules()
    )


def _with_members(module: nn.Module) -> Iterator[nn.Module]:
    """A module and its children, looking through containers."""
    yield module
    for child in module.children():
        is_container = isinstance(child, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        yield from _with_members(child) if is_container else [child]


def _convert(module: nn.Module, restores: bool) -> None:
    cls: Any = type(module)
    if cls in _REPLACEMENTS:
        module.__class__ = _REPLACEMENTS[cls]
    elif cls.forward is not nn.Module.forward and _has_work(module):
        is_stock = cls.__module__.startswith(("torch.nn", "torch_ops"))
        if cls is nn.Sequential or not is_stock:
            module.__class__ = planned_class(cls)
            vars(module)["_plans"] = Plans(restores)


def _prepared(module: nn.Module, path: str, obstacles: dict[int, str]) -> Iterator[Note]:
    """Plans for the outermost modules that can have one, and says what happened."""
    obstacle = obstacles.pop(id(module), None)
    if obstacle is None:  # it is shared, and has been seen
        return
    called = [name for name, _ in module.named_children()]
    if is_planned(module):
        plan = prepare(module)
        called = plan.called
        for note in plan.notes:
            yield Note(f"{path}.{note.module}".strip("."), note.replaced, note.text)
    elif obstacle:
        yield Note(path, False, obstacle)
    elif package_of(type(module)) == "torch_ops":
        yield Note(path, True, f"torch_ops.nn.{type(module).__name__}")
    below = dict(module.named_modules(remove_duplicate=False))
    for name in called:
        if name in below:
            yield from _prepared(below[name], f"{path}.{name}".strip("."), obstacles)


@overload
def optimize(model: Model, report: Literal[False] = False) -> Model: ...
@overload
def optimize(model: Model, report: Literal[True]) -> tuple[Model, Report]: ...


def optimize(model: Model, report: bool = False) -> Model | tuple[Model, Report]:
    """A copy of `model` that runs on myops, with the same parameters, modes and state-dict keys.

    With `report`, also returns what was replaced, and what was left and why.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize: model is a {type(model).__name__}, expected a torch.nn.Module")
    fast = copied(model)
    weights = [weight for weight in fast.parameters() if not nn.parameter.is_lazy(weight)]
    chosen = any(w.dim() > 3 and w.stride(1) == 1 and not w.is_contiguous() for w in weights)
    obstacles = {id(module): _obstacle(module) for module in fast.modules()}
    for module in fast.modules():
        for member in _with_members(module) if tests_types(module) else ():
            obstacles[id(member)] = "a forward may test its exact type"
    for module in fast.modules():
        if not obstacles[id(module)] and not is_planned(module):
            _convert(module, restores=not chosen)
    notes = Report(_prepared(fast, "", obstacles))
    return (fast, notes) if report else fast
