"""Follows the statements of one Python function, for a `Capture`."""

import ast
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from torch.fx import Node

from torch_ops._optimize import calls
from torch_ops._optimize.capture import MAX_NODES, Capture, Method, Slice, Super, parts_of
from torch_ops._optimize.code import COMPARISONS, both, either, raise_if
from torch_ops._optimize.source import Refusal, definition_of
from torch_ops._optimize.state import Ref, is_simple

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
# These cannot fail, so they may run where Python would have skipped them.
_HARMLESS = {"dim", "getattr", "format", "not_", "both", "either", *COMPARISONS}


class _Located(Refusal):
    pass


class _Jump(Exception):
    def __init__(self, statement: ast.stmt, value: Any = None) -> None:
        self.statement, self.value = statement, value


def follow(
    capture: Capture, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    definition = definition_of(function)
    if function.__code__.co_flags & inspect.CO_GENERATOR:
        raise Refusal(f"{function.__qualname__} is a generator")
    try:
        _Frame(capture, function, args, kwargs).run(definition.body)
    except _Jump as jump:
        return jump.value
    return None


class _Frame(ast.NodeVisitor):
    def __init__(
        self, capture: Capture, function: FunctionType, args: Sequence[Any], kwargs: Any
    ) -> None:
        self.capture, self.function, self.args = capture, function, args
        try:
            given = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise Refusal(f"{function.__qualname__}: {error}") from None
        defaults = [
            p.default for p in given.signature.parameters.values() if p.name not in given.arguments
        ]
        if any(isinstance(default, list | dict) for default in defaults):
            raise Refusal(f"{function.__qualname__} has a default that can change")
        given.apply_defaults()
        self.names = dict(given.arguments)
        for name, value in self.names.items():  # TorchScript converts these
            is_float = given.signature.parameters[name].annotation in (float, "float")
            if capture.state.for_script and is_float and type(value) is int:
                self.names[name] = float(value)

    def run(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            try:
                self.visit(statement)
            except (_Located, _Jump):
                raise
            except Exception as error:  # what the code itself would raise, it still will
                where = f"{Path(self.function.__code__.co_filename).name}:{statement.lineno}"
                reason = error if isinstance(error, Refusal) else f"it raises {error!r}"
                raise _Located(f"{reason} ({where})") from error

    def generic_visit(self, node: ast.AST) -> Any:
        raise Refusal(f"it uses Python's `{type(node).__name__.lower()}`")

    def harmless(self, evaluate: Callable[[], Any]) -> Any:
        count = self.capture.count()
        value = evaluate()
        if any(calls.name_of(node) not in _HARMLESS for node in self.capture.since(count)):
            raise Refusal("a branch or loop depends on the input")
        return value

    def operate(self, kind: ast.AST, *operands: Any, in_place: bool = False) -> Any:
        if type(kind) not in _OPERATORS:
            return self.generic_visit(kind)
        name = _OPERATORS[type(kind)]
        if in_place and isinstance(operands[0], Ref):
            raise Refusal("it changes the module")
        function = getattr(operator, f"__i{name}__" if in_place else f"__{name}__")
        operands = tuple(self.capture.contents(o) if isinstance(o, Ref) else o for o in operands)
        inside = any(isinstance(part, Node | Ref) for part in parts_of(operands))
        if not any(isinstance(o, Node) for o in operands) and not (inside and name in COMPARISONS):
            return function(*operands)
        if in_place and isinstance(operands[0], list):
            raise Refusal("it extends a list by a result")
        return self.capture.add_known(function, *operands)

    def items(self, nodes: Iterable[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self.capture.contents(self.visit(node.value))
            else:
                yield self.visit(node)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            count = len(target.elts)
            if isinstance(value, Node):
                add = self.capture.add_known
                value = value if calls.name_of(value) else add(list, value)
                wrong = add(operator.ne, add(len, value), count)
                add(raise_if, wrong, ValueError, f"expected {count} values to unpack")
                value = [add(operator.getitem, value, i) for i in range(count)]
            for part, item in zip(target.elts, self.capture.contents(value), strict=True):
                self.assign(part, item)
        elif isinstance(target, ast.Subscript):
            container, index = self.visit(target.value), self.visit(target.slice)
            if isinstance(container, Node):
                self.capture.add_known(operator.setitem, container, index, value)
            elif isinstance(container, list | dict) and is_simple(index):
                container[index] = value
            else:
                raise Refusal("it changes the module or a global")
        else:
            raise Refusal("it assigns to an attribute, or unpacks with a star")

    def raise_if(self, condition: Node, error: Any, arguments: Sequence[ast.expr]) -> None:
        if not (isinstance(error, type) and issubclass(error, Exception)):
            raise Refusal("a branch or loop depends on the input")
        values = self.harmless(lambda: list(self.items(arguments)))
        self.capture.add_known(raise_if, condition, error, *values)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Return(self, node: ast.Return) -> None:
        raise _Jump(node, node.value and self.visit(node.value))

    def visit_Break(self, node: ast.Break | ast.Continue) -> None:
        raise _Jump(node)

    visit_Continue = visit_Break

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if not isinstance(node.target, ast.Name):
            raise Refusal("it assigns to an attribute or item")
        operands = self.visit_Name(node.target), self.visit(node.value)
        self.assign(node.target, self.operate(node.op, *operands, in_place=True))

    def visit_If(self, node: ast.If) -> None:
        test = self.visit(node.test)
        match node.body:
            case [ast.Raise(ast.Call(error, arguments, []), None)] if isinstance(test, Node):
                self.raise_if(test, self.visit(error), arguments)
                self.run(node.orelse)
            case _:
                self.run(node.body if self.capture.truth(test) else node.orelse)

    def visit_Assert(self, node: ast.Assert) -> None:
        test = self.visit(node.test) if __debug__ else True
        if isinstance(test, Node):
            failed = self.capture.add_known(operator.not_, test)
            self.raise_if(failed, AssertionError, [node.msg] if node.msg else [])
        elif not self.capture.truth(test):
            raise Refusal("an assertion fails")

    def loop(self, target: ast.expr, iterable: ast.expr) -> Iterator[None]:
        for turn, item in enumerate(self.capture.contents(self.visit(iterable))):
            if turn > MAX_NODES:
                raise Refusal(f"a loop has over {MAX_NODES} turns")
            self.assign(target, item)
            yield

    def visit_For(self, node: ast.For) -> None:
        for _ in self.loop(node.target, node.iter):
            try:
                self.run(node.body)
            except _Jump as jump:
                if isinstance(jump.statement, ast.Return):
                    raise
                if isinstance(jump.statement, ast.Break):
                    return
        self.run(node.orelse)

    def visit_ListComp(self, node: ast.ListComp) -> list[Any]:
        if len(node.generators) > 1:
            raise Refusal("it has a comprehension of several loops")
        outer, (source,) = self.names, node.generators
        self.names = dict(outer)
        results = [
            self.visit(node.elt)
            for _ in self.loop(source.target, source.iter)
            if all(self.capture.truth(self.visit(test)) for test in source.ifs)
        ]
        self.names = outer
        return results

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        code = self.function.__code__
        if node.id in self.names:
            self.capture.check_own(self.names[node.id])
            return self.names[node.id]
        if node.id in code.co_freevars:
            return self.capture.closed_value(self.function, node.id)
        if node.id in code.co_varnames + code.co_cellvars:
            raise Refusal(f"{node.id} has no value")
        return self.capture.global_value(self.function.__globals__, node.id)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if node.attr.startswith("__") and not node.attr.endswith("__"):
            raise Refusal("it uses a private name")
        return self.capture.attribute(self.visit(node.value), node.attr)

    def visit_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(node.elts))

    def visit_List(self, node: ast.List) -> list[Any]:
        return list(self.items(node.elts))

    def visit_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        result = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                result.update(self.capture.contents(self.visit(value)))
            else:
                name = self.capture.contents(self.visit(key))
                result[name] = self.visit(value)
        return result

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(end and self.visit(end) for end in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        container, index = self.visit(node.value), self.visit(node.slice)
        if isinstance(container, Node):
            return self.capture.add_known(operator.getitem, container, index)
        item = self.capture.contents(container)[self.capture.contents(index)]
        of_modules = isinstance(container, Slice) or (
            isinstance(container, Ref) and container.value is container.module
        )
        return Slice(item) if of_modules and isinstance(index, slice) else item

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        template, values = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                conversion = "" if part.conversion < 0 else f"!{chr(part.conversion)}"
                form = (
                    f":{self.capture.contents(self.visit(part.format_spec))}"
                    if part.format_spec
                    else ""
                )
                template += f"{{{conversion}{form}}}"
                values.append(self.visit(part.value))
            else:
                template += self.visit(part).replace("{", "{{").replace("}", "}}")
        return self.capture.call(Method(template, "format"), values, {})

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.visit(node.operand)
        if not isinstance(node.op, ast.Not):
            return self.operate(node.op, value)
        if isinstance(value, Node):
            return self.capture.add_known(operator.not_, value)
        return not self.capture.truth(value)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        stops_at = isinstance(node.op, ast.Or)
        value = self.visit(node.values[0])
        for operand in node.values[1:]:
            if isinstance(value, Node):
                rest = self.harmless(partial(self.visit, operand))
                value = self.capture.add_known(either if stops_at else both, value, rest)
            elif self.capture.truth(value) == stops_at:
                break
            else:
                value = self.visit(operand)
        return value

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.visit(node.body if self.capture.truth(self.visit(node.test)) else node.orelse)

    def compare(self, kind: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(kind, ast.Is | ast.IsNot):
            if not any(side is None or isinstance(side, bool) for side in (left, right)):
                raise Refusal("it compares the identity of objects")
            if any(isinstance(s, Node) and s.meta.get("type") is None for s in (left, right)):
                raise Refusal("a branch depends on whether a result is None")
            return (left is right) == isinstance(kind, ast.Is)
        if isinstance(kind, ast.In | ast.NotIn):
            container = self.capture.contents(right)
            if not is_simple((left, *container)):
                raise Refusal("a branch or loop depends on the input")
            return (left in container) == isinstance(kind, ast.In)
        return self.operate(kind, left, right)

    def visit_Compare(self, node: ast.Compare) -> Any:
        left, result = self.visit(node.left), True
        for kind, operand in zip(node.ops, node.comparators, strict=True):
            if not self.capture.truth(result):
                break
            right = self.visit(operand)
            left, result = right, self.compare(kind, left, right)
        return result

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute) and not node.func.attr.startswith("__"):
            owner, name = self.visit(node.func.value), node.func.attr
            is_result = isinstance(owner, Node)
            function = Method(owner, name) if is_result else self.capture.attribute(owner, name)
        else:
            function = self.visit(node.func)
        args = list(self.items(node.args))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            kwargs.update({keyword.arg: value} if keyword.arg else self.capture.contents(value))
        if function is super:
            start, owner = args or (
                self.capture.closed_value(self.function, "__class__"),
                self.args[0],
            )
            return Super(owner, start)
        if function in (locals, vars, globals, eval, exec):
            raise Refusal("it looks at its own variables")
        return self.capture.call(function, args, kwargs)
