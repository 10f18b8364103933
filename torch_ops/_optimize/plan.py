"""A rewritten forward pass, and the guard under which it equals the module's own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from torch_ops._optimize.capture import Capture
from torch_ops._optimize.chains import ChainFinder
from torch_ops._optimize.code import Place, Program
from torch_ops._optimize.layout import choose_channels_last, restore_results
from torch_ops._optimize.rewrite import Note, Rewriter
from torch_ops._optimize.source import Refusal
from torch_ops._optimize.state import Ref, State
from torch_ops._optimize.syntax import follow

# Stands for any tensor among the arguments of a capture.
ANY_TENSOR = torch.empty(0, device="meta")


@dataclass(frozen=True)
class Plan:
    holds: Callable[[nn.Module, Sequence[Any], Mapping[str, Any]], bool]
    run: Callable[..., Any] | None  # None if the module's own forward is as good
    notes: list[Note]
    called: list[str]  # the paths of the modules that run as they are


def required_tensors(forward: Callable[..., Any]) -> list[str]:
    """The parameters that a call of `forward` must give, which are most likely tensors."""
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    return [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


class _Builder:
    def __init__(self, module: nn.Module, restores: bool, for_script: bool) -> None:
        self.root = Ref(module, Place(), module)
        self.capture = Capture(follow, State(module, for_script))
        self.restores = restores
        self.notes: list[Note] = []

    def input(self, expression: str, value: Any) -> Any:
        state = self.capture.state
        if value is None or isinstance(value, bool | str):
            state.expect(f"type({expression})", type(value))
            state.expect(expression, value)
            return value
        if isinstance(value, Tensor):
            state.expect(f"isinstance({expression}, {state.guard.text_of(Tensor)})", True)
        else:
            state.expect(f"type({expression})", type(value))
        if isinstance(value, Proxy):
            raise Refusal("torch.fx is tracing it")
        node = self.capture.add("placeholder", expression, ())
        node.meta["type"] = Tensor if isinstance(value, Tensor) else type(value)
        return node

    def build(
        self, args: Mapping[str, Any], kwargs: Mapping[str, Any], inference: bool | None
    ) -> bool:
        """Returns whether the graph is worth running."""
        capture = self.capture
        try:
            inputs = [self.input(expression, value) for expression, value in args.items()]
            keywords = {k: self.input(f"kwargs[{k!r}]", value) for k, value in kwargs.items()}
            result = capture.run_forward(self.root, inputs, keywords)
            capture.check_own(result)
            capture.add("output", "output", [result])
        except Refusal as refusal:
            self.notes = [Note("", False, f"its forward runs as it is, because {refusal}")]
            return False
        channels_last, objection = choose_channels_last(capture.graph)
        if channels_last and self.restores:
            restore_results(capture.graph, capture.state.for_script)
        rewriter = Rewriter(capture.graph, ChainFinder(capture.state, inference), channels_last)
        rewriter.run()
        self.notes = rewriter.notes
        if objection or channels_last:
            text = f"it keeps its layout, because {objection}" if objection else "channels last"
            self.notes.insert(0, Note("", channels_last, text))
        return any(note.replaced for note in self.notes)


def make_plan(
    module: nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    restores: bool,
    inference: bool | None = None,
) -> Plan:
    """`inference` says whether to plan for that, or else the present grad mode does."""
    builder = _Builder(module, restores, for_script=False)
    state = builder.capture.state
    state.expect("len(args)", len(args))
    state.expect("list(kwargs)", list(kwargs))
    run = None
    called = [name for name, _ in module.named_children()]
    if builder.build({f"args[{i}]": value for i, value in enumerate(args)}, kwargs, inference):
        program = Program("self, args, kwargs")
        program.add_graph(builder.capture.graph)
        run = program.compiled("run")
        left = builder.capture.left_modules()
        builder.notes += [
            Note(path, False, f"it is called as it is, because {why}") for path, why in left.items()
        ]
        called = list(left)
    checks = ["try:", *(f"    {line}" for line in state.guard.lines)]
    checks += ["except (AttributeError, LookupError):", "    return False", "return True"]
    holds = state.guard.compiled("holds", checks)
    return Plan(holds, run, builder.notes, called)


def script_methods(
    module: nn.Module, forward: Callable[..., Any], restores: bool
) -> dict[str, Any]:
    """Methods for TorchScript: the graph while the modes stay as they are, and else `forward`."""
    names = required_tensors(forward)
    annotations = [inspect.get_annotations(forward).get(name, Tensor) for name in names]
    takes_tensors = all(str(a).rstrip("'>").endswith("Tensor") for a in annotations)
    if (
        not names
        or not takes_tensors
        or len(inspect.signature(forward).parameters) != len(names) + 1
    ):
        return {}
    builder = _Builder(module, restores, for_script=True)
    if not builder.build(dict.fromkeys(names, ANY_TENSOR), {}, inference=not module.training):
        return {}
    graph = builder.capture.graph
    parameters = ", ".join(["self", *names])
    program, choice = Program(parameters, for_script=True), Program(parameters, for_script=True)
    program.add_graph(graph)
    modes = builder.capture.state.modes.items()
    choice.lines.append("unchanged = True")
    choice.lines += [
        f"unchanged = unchanged and {choice.expression_of(p)} == {m}" for p, m in modes
    ]
    call = f"({', '.join(names)})"
    choice.lines += [f"if unchanged: return self._fused{call}", f"return self._unfused{call}"]
    unfused = FunctionType(
        forward.__code__, forward.__globals__, "_unfused", None, forward.__closure__
    )
    unfused.__annotations__ = forward.__annotations__
    return {
        "forward": choice.compiled("forward"),
        "_fused": program.compiled("_fused"),
        "_unfused": unfused,
    }
