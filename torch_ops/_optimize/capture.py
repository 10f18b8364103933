"""Turns a module's forward into a graph, by reading its source and running none of it.

Branches and loops must be decided by the module's state, which the guard then checks. A call that
cannot be followed stays in the graph as it is, so its side effects happen when they always did.
"""

import builtins
import inspect
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import Graph, Node

from torch_ops._optimize import calls
from torch_ops._optimize.code import Namespace, Place
from torch_ops._optimize.source import Refusal, package_of
from torch_ops._optimize.state import Ref, State, is_simple

MAX_NODES = 50_000
MAX_DEPTH = 40

_STRUCTURAL = {len, list, tuple, dict, OrderedDict, enumerate, zip, reversed, iter, next}
_NUMERIC = {range, int, float, bool, str, abs, min, max, sum, round, any, all, divmod, slice}
_CONTAINER_METHODS = {"append", "extend", "insert", "pop", "copy", "items", "keys", "values", "get"}
_DROPOUTS = {F.dropout, F.dropout2d, F.alpha_dropout, F.feature_alpha_dropout}


@dataclass(frozen=True)
class Method:
    """An attribute that is about to be called. `function` is None unless it is Python code."""

    owner: Any
    name: str
    function: Any = None


@dataclass(frozen=True)
class Super:
    owner: Ref
    start: type


class Slice(list[Any]):
    """Some of a container's modules, which stand for a new container only in a loop or index."""


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """Passes over our own subclasses, so that a graph holds only torch's calls at first."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    for base in bases:
        is_ours = base.__module__ == "torch_ops.nn" and base.__name__ != "Rearrange"
        if name in vars(base) and not is_ours and "_unplanned" not in vars(base):
            return vars(base)[name]
    return None


def parts_of(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts_of(item)


class Capture:
    """The graph so far, and the meaning of each call that goes into it."""

    def __init__(
        self, follow: "Callable[[Capture, FunctionType, Sequence[Any], Any], Any]", state: State
    ) -> None:
        self.graph = Graph()
        self.state = state
        self._follow = follow
        self._nodes: list[Node] = []
        self._modules = [Place()]
        self._given_away: dict[int, object] = {}
        self._namespaces: dict[int, Ref] = {}
        self._depth = 0

    def add(self, op: str, target: Any, args: Sequence[Any], kwargs: Any = None) -> Node:
        if len(self._nodes) > MAX_NODES:
            raise Refusal(f"it makes over {MAX_NODES} calls")
        operands, keywords = self.operand(tuple(args)), self.operand(dict(kwargs or {}))
        node = self.graph.create_node(op, target, operands, keywords, f"v{len(self._nodes)}")
        node.meta["module"] = self._modules[-1]
        self._nodes.append(node)
        return node

    def add_known(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A call that reaches nothing but its arguments."""
        op = "call_method" if isinstance(target, str) else "call_function"
        node = self.add(op, target, self._plain(args), self._plain(kwargs))
        calls.describe(node)
        return node

    def add_unknown(self, op: str, target: Any, args: Sequence[Any], kwargs: Any = None) -> Node:
        node = self.add(op, target, args, kwargs)
        parts = [*parts_of(tuple(args)), *parts_of(tuple(dict(kwargs or {}).values()))]
        self._given_away.update((id(p), p) for p in parts if isinstance(p, list | dict))
        owners = [part.owner if isinstance(part, Method) else part for part in parts]
        self.state.expose([target, *(o.value if isinstance(o, Ref) else o for o in owners)])
        return node

    def since(self, count: int) -> list[Node]:
        return self._nodes[count:]

    def count(self) -> int:
        return len(self._nodes)

    def check_own(self, value: Any) -> None:
        if self._given_away and any(id(part) in self._given_away for part in parts_of(value)):
            raise Refusal("it uses a list or dict that an earlier call may have changed")

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Ref) and type(value.value) is list:
            return self.state.contents(value)
        if type(value) is tuple:
            return tuple(map(self._plain, value))
        return {k: self._plain(v) for k, v in value.items()} if type(value) is dict else value

    def operand(self, value: Any) -> Any:
        """A value as a node's argument."""
        if isinstance(value, Ref):
            node = self.add("get_attr", value.place.path(), ())
            node.meta.update(ref=value, type=Tensor if isinstance(value.value, Tensor) else None)
            return node
        if isinstance(value, Method):
            return self.add("call_function", getattr, (value.owner, value.name))
        if type(value) is OrderedDict:
            return self.add_known(OrderedDict, *([list(value.items())] if value else []))
        if type(value) in (list, tuple):
            return type(value)(map(self.operand, value))
        if type(value) is dict and all(map(is_simple, value)):
            return {key: self.operand(item) for key, item in value.items()}
        if isinstance(value, Super | Slice | dict | Iterator) or type(value).__name__.startswith(
            "dict_"
        ):
            raise Refusal(f"it passes on a {type(value).__name__}")
        return value

    def settled(self, value: Any) -> Any:
        """Tensors are fetched anew in each run, at the point where the code reads them."""
        if isinstance(value, Ref) and isinstance(value.value, Tensor):
            return self.operand(value)
        return value

    def contents(self, value: Any) -> Any:
        if isinstance(value, Node):
            raise Refusal("a branch or loop depends on the input")
        if not isinstance(value, Ref):
            return value
        items = self.state.contents(value)
        if isinstance(items, dict):
            return {key: self.settled(item) for key, item in items.items()}
        return type(items)(map(self.settled, items))

    def truth(self, value: Any) -> bool:
        if isinstance(value, Ref) and not any(
            hasattr(value.value, name) for name in ("__len__", "__bool__")
        ):
            return True
        return bool(self.contents(value))

    def global_value(self, names: dict[str, Any], name: str) -> Any:
        if name not in names:
            if not hasattr(builtins, name):
                raise Refusal(f"{name} is not defined")
            return getattr(builtins, name)
        if id(names) not in self._namespaces:
            self._namespaces[id(names)] = Ref(names, Place(key=Namespace(names)))
        return self.settled(
            self.state.read(self._namespaces[id(names)], names[name], Place.ITEM, name)
        )

    def closed_value(self, function: FunctionType, name: str) -> Any:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        value = cells[name].cell_contents
        if name == "__class__":
            return value
        owner = Ref(cells[name], Place(key=Namespace(cells[name])))
        return self.settled(self.state.read(owner, value, Place.ATTRIBUTE, "cell_contents"))

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Node):
            if calls.is_tensor(owner):
                return self.add_known(getattr, owner, name)
            return self.add_unknown("call_function", getattr, (owner, name))
        if isinstance(owner, ModuleType):
            value = getattr(owner, name)
            is_constant = owner is math or owner is torch
            return (
                value if is_constant and is_simple(value) else self.global_value(vars(owner), name)
            )
        if isinstance(owner, Super):
            member = class_attribute(type(owner.owner.value), name, owner.start)
            if not isinstance(member, FunctionType):
                raise Refusal(f"super().{name} is not a Python function")
            return Method(owner.owner, "", member)
        if not isinstance(owner, Ref):
            if is_simple(owner) or isinstance(owner, list | dict | tuple):
                member = getattr(owner, name)
                return Method(owner, name) if callable(member) else member
            return self.add_unknown("call_function", getattr, (owner, name))
        try:
            return self.settled(self.state.stored_attribute(owner, name))
        except KeyError:
            member = class_attribute(type(owner.value), name)
        if isinstance(member, FunctionType) and hasattr(owner.value, "__dict__"):
            self.state.expect_inherited(owner, name)
            return Method(owner, name, member)
        if member is not None and is_simple(member):
            return self.state.read(owner, member, Place.ATTRIBUTE, name)
        if isinstance(owner.value, dict | list):
            return Method(owner, name)
        is_parametrized = name in getattr(owner.value, "parametrizations", ())
        add = self.add if is_parametrized else self.add_unknown
        return add("call_function", getattr, (owner, name))

    def follow(self, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Adds a function's own calls. If it refuses, the graph and arguments are as they were."""
        count = self.count()
        containers = [p for p in parts_of((*args, *kwargs.values())) if isinstance(p, list | dict)]
        copies = [container.copy() for container in containers]
        exposure = self.state.exposed
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise Refusal(f"its calls go over {MAX_DEPTH} deep")
            return self._follow(self, function, args, kwargs)
        except Refusal:
            while self.count() > count:
                self.graph.erase_node(self._nodes.pop())
            for container, copy in zip(containers, copies, strict=True):
                container.clear()
                container.extend(copy) if isinstance(container, list) else container.update(copy)
            self.state.exposed = exposure
            raise
        finally:
            self._depth -= 1

    def run_forward(self, module: Ref, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        forward = class_attribute(type(module.value), "forward")
        if "forward" in vars(module.value) or not isinstance(forward, FunctionType):
            raise Refusal("its forward is not a plain method")
        self.state.expect_inherited(module, "forward")
        self._modules.append(module.place)
        try:
            return self.follow(forward, (module, *args), kwargs)
        finally:
            self._modules.pop()

    def _call_module(self, module: Ref, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            if self.state.is_watched(module):
                raise Refusal("it has hooks, or a __call__ of its own")
            return self.run_forward(module, args, kwargs)
        except Refusal as refusal:
            node = self.add_unknown("call_module", "", (module, *args), kwargs)
            node.meta["left"] = module.place.path(), str(refusal)
            return node

    def left_modules(self) -> dict[str, str]:
        """The paths of the modules that are called as they are, and why."""
        return dict(node.meta["left"] for node in self._nodes if "left" in node.meta)

    def _call_method(self, method: Method, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        owner, name = method.owner, method.name
        if method.function is nn.Module.children:
            named = self.contents(self.attribute(owner, "_modules"))
            return iter({id(ref.value): ref for ref in named.values() if ref is not None}.values())
        is_view = name in ("items", "keys", "values", "get") and isinstance(owner, Ref)
        if is_view and (method.function is None or package_of(method.function) == "torch"):
            owner = self.contents(owner)
        elif method.function is not None:
            return self.follow(method.function, (owner, *args), kwargs)
        if isinstance(owner, Node | Ref):
            if calls.is_tensor(owner):
                return self.add_known(name, owner, *args, **kwargs)
            return self.add_unknown("call_method", name, (owner, *args), kwargs)
        if is_simple(owner) and is_simple((*args, *kwargs.values())):
            return getattr(owner, name)(*args, **kwargs)
        if isinstance(owner, str):
            return self.add_known(name, owner, *args, **kwargs)
        if name not in _CONTAINER_METHODS or (name != "append" and not self._is_known(args[:1])):
            raise Refusal(f"it calls {name} on a {type(owner).__name__}")
        result = getattr(owner, name)(*args, **kwargs)
        return list(result) if name in ("items", "keys", "values") else result

    @staticmethod
    def _is_known(values: Sequence[Any]) -> bool:
        return not any(isinstance(value, Node | Ref) for value in values)

    def _is_instance(self, value: Any, classes: Any) -> bool:
        if isinstance(value, Slice):
            raise Refusal("it tests the type of a slice of modules")
        known: Any = type(value.value if isinstance(value, Ref) else value)
        if isinstance(value, Node):
            known = value.meta.get("type")
            tested = classes if isinstance(classes, tuple) else (classes,)
            if known is None or any(c is not Tensor and issubclass(c, Tensor) for c in tested):
                raise Refusal("it tests the type of a result")
        return issubclass(known, classes)

    def _call_builtin(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function is isinstance:
            return self._is_instance(*args)
        if function in (hasattr, getattr):
            owner, name, *default = args
            if not (isinstance(owner, Ref) and isinstance(name, str)):
                return self.add_unknown("call_function", function, args)
            if function is getattr and not default:
                return self.attribute(owner, name)
            found = self.state.has_attribute(owner, name)
            if function is hasattr:
                return found
            return self.attribute(owner, name) if found else default[0]
        if function in _STRUCTURAL and not any(isinstance(value, Node) for value in args):
            return function(*map(self.contents, args), **kwargs)
        if function in _STRUCTURAL - {len, list, tuple}:
            raise Refusal("a branch or loop depends on the input")
        args = self._plain(tuple(args))
        if self._is_known(list(parts_of((*args, *kwargs.values())))):
            return function(*args, **kwargs)
        return self.add_known(function, *args, **kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(function, Method):
            return self._call_method(function, args, kwargs)
        if isinstance(function, Ref) and isinstance(function.value, nn.Module):
            return self._call_module(function, args, kwargs)
        if isinstance(function, Ref | Node):
            return self.add_unknown("call_module", "", (function, *args), kwargs)
        if not callable(function):
            raise Refusal(f"it calls a {type(function).__name__}")
        if function is torch.jit.is_scripting:
            return self.state.for_script
        if function is torch.jit.is_tracing:
            return self.state.ask(function)
        if getattr(function, "__name__", None) == "_log_api_usage_once":
            return None
        if (
            function in _DROPOUTS
            and inspect.signature(function).bind(*args, **kwargs).arguments.get("training") is False
        ):
            return args[0] if args else kwargs["input"]
        if (
            function in (isinstance, hasattr, getattr, *_STRUCTURAL, *_NUMERIC)
            or package_of(function) == "math"
        ):
            return self._call_builtin(function, args, kwargs)
        if calls.is_tensor_function(function):
            if function is torch._assert or not self._is_known(
                list(parts_of((*args, *kwargs.values())))
            ):
                return self.add_known(function, *args, **kwargs)
        elif isinstance(function, FunctionType) and package_of(function) != "torch":
            try:
                return self.follow(function, args, kwargs)
            except Refusal:
                pass
        return self.add_unknown("call_function", function, args, kwargs)
