"""Writing graphs and guards out as Python functions."""

import builtins
import hashlib
import keyword
import linecache
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch.fx import Graph, Node


@dataclass(frozen=True)
class Place:
    """The way to an object. With no parent it is the module itself, or else a global namespace."""

    ATTRIBUTE: ClassVar = "."
    ITEM: ClassVar = "[]"

    parent: "Place | None" = None
    registry: str = ""  # one of the two above, or the dict in which a module keeps it
    key: Any = None

    def path(self) -> str:
        before = "" if self.parent is None else self.parent.path()
        return f"{before}.{self.key}".lstrip(".") if self.registry else ""


class Namespace:
    """A key that stands for a dict of globals, or a closure's cell."""

    def __init__(self, names: object) -> None:
        self.names = names


def both(first: Any, second: Any) -> Any:
    return first and second


def either(first: Any, second: Any) -> Any:
    return first or second


def raise_if(condition: Any, error: type[Exception], *arguments: Any) -> None:
    if condition:
        raise error(*arguments)


ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
IN_PLACE = {getattr(operator, f"i{name}"): sign for name, sign in ARITHMETIC.items()}
_TEMPLATES: dict[Any, str] = {
    **{
        getattr(operator, f"__{name}__"): f"{{}} {sign} {{}}"
        for name, sign in (ARITHMETIC | COMPARISONS).items()
    },
    operator.neg: "-{}",
    operator.invert: "~{}",
    operator.not_: "not {}",
    both: "{} and {}",
    either: "{} or {}",
}


class Program:
    """The lines of one function, and the constants that they name.

    TorchScript cannot look into a module's dicts, which is otherwise far quicker than `getattr`.
    """

    def __init__(self, parameters: str, for_script: bool = False) -> None:
        self.parameters = parameters
        self.lines: list[str] = []
        self._for_script = for_script
        self._added: set[str] = set()
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._fetched: dict[Place, str] = {Place(): "self"}

    def add_once(self, line: str) -> None:
        if line not in self._added:
            self._added.add(line)
            self.lines.append(line)

    def text_of(self, value: Any) -> str:
        if isinstance(value, Node):
            return f"{value.name}_"
        if value is None or value is ... or type(value) in (bool, str):
            return "..." if value is ... else repr(value)
        if type(value) in (int, float) and math.isfinite(value):
            return f"({value!r})" if value < 0 else repr(value)
        if isinstance(value, tuple):
            return "(" + "".join(f"{self.text_of(item)}, " for item in value) + ")"
        if isinstance(value, list):
            return "[" + ", ".join(map(self.text_of, value)) + "]"
        if isinstance(value, dict):
            pairs = (f"{self.text_of(key)}: {self.text_of(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, slice):
            return "slice" + self.text_of((value.start, value.stop, value.step))
        if getattr(builtins, own := str(getattr(value, "__name__", "")), None) is value:
            return own
        name = self._names.setdefault(id(value), f"_constant{len(self._names)}")
        self._constants[name] = value
        return name

    def _attribute(self, owner: str, name: str) -> str:
        is_plain = name.isidentifier() and not keyword.iskeyword(name)
        return f"{owner}.{name}" if is_plain else f"getattr({owner}, {name!r})"

    def expression_of(self, place: Place) -> str:
        if place.parent is None:
            return "self" if place.key is None else f"{self.text_of(place.key)}.names"
        owner = (self.expression_of if self._for_script else self.fetch)(place.parent)
        if place.registry == Place.ITEM:
            return f"{owner}[{self.text_of(place.key)}]"
        if place.registry == Place.ATTRIBUTE or self._for_script:
            return self._attribute(owner, place.key)
        return f"{owner}.{place.registry}[{place.key!r}]"

    def fetch(self, place: Place) -> str:
        if place not in self._fetched:
            expression = self.expression_of(place)
            self._fetched[place] = f"_object{len(self._fetched)}"
            self.lines.append(f"{self._fetched[place]} = {expression}")
        return self._fetched[place]

    def _index(self, index: Any) -> str:
        if isinstance(index, tuple) and index:
            return ", ".join(map(self._index, index)) + "," * (len(index) == 1)
        if not isinstance(index, slice):
            return self.text_of(index)
        ends = index.start, index.stop, *([] if index.step is None else [index.step])
        return ":".join("" if end is None else self.text_of(end) for end in ends)

    def _statement(self, node: Node) -> str:
        name, target, operands = self.text_of(node), node.target, list(node.args)
        if node.op == "get_attr":
            found = self.expression_of(node.meta["ref"].place)
            if self._for_script and node.meta["type"] is not None:  # the guard has seen a tensor
                found = f"{self.text_of(torch.jit._unwrap_optional)}({found})"
            return f"{name} = {found}"
        texts = list(map(self.text_of, operands))
        if target is operator.getitem:
            return f"{name} = {texts[0]}[{self._index(operands[1])}]"
        if target is operator.setitem:
            return f"{texts[0]}[{self._index(operands[1])}] = {texts[2]}"
        if target is raise_if:
            return f"if {texts[0]}: raise {texts[1]}({', '.join(texts[2:])})"
        if target is getattr and len(operands) == 2 and isinstance(operands[1], str):
            return f"{name} = {self._attribute(texts[0], operands[1])}"
        if target in IN_PLACE:
            return f"{name} = {texts[0]}; {name} {IN_PLACE[target]}= {texts[1]}"
        if target in _TEMPLATES:
            return f"{name} = {_TEMPLATES[target].format(*texts)}"
        if node.op == "call_method":
            function = self._attribute(texts.pop(0), str(target))
        else:
            function = texts.pop(0) if node.op == "call_module" else self.text_of(target)
        texts += [
            f"{key}={self.text_of(value)}"
            if key.isidentifier()
            else f"**{self.text_of({key: value})}"
            for key, value in node.kwargs.items()
        ]
        return f"{name} = {function}({', '.join(texts)})"

    def add_graph(self, graph: Graph) -> None:
        """Each value is freed after its last use."""
        last_readers = {used: node for node in graph.nodes for used in node.all_input_nodes}
        for node in graph.nodes:
            if node.op == "placeholder":
                self.lines.append(f"{self.text_of(node)} = {node.target}")
            elif node.op == "output":
                self.lines.append(f"return {self.text_of(node.args[0])}")
            elif node.op != "get_attr" or node.users:
                statement = self._statement(node)
                done = [n for n in node.all_input_nodes if last_readers[n] is node]
                done += [node] * (
                    not node.users and node.target not in (raise_if, operator.setitem)
                )
                self.lines.append(statement)
                if done and not self._for_script:
                    self.lines.append("del " + ", ".join(map(self.text_of, done)))

    def compiled(self, name: str, body: list[str] | None = None) -> Callable[..., Any]:
        """The text is kept where tracebacks and TorchScript find it."""
        lines = [f"def {name}({self.parameters}):", *(f"    {line}" for line in body or self.lines)]
        text = "\n".join(lines) + "\n"
        filename = f"<torch_ops.optimize {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
        linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
        namespace = dict(self._constants)
        exec(compile(text, filename, "exec"), namespace)
        function: Callable[..., Any] = namespace[name]
        return function
