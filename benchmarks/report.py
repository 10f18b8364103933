"""Results as Markdown tables and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import Result


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def by_family(results: Sequence[Result]) -> dict[str, list[Result]]:
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.workload.family, []).append(result)
    return families


def summary_table(results: Sequence[Result]) -> str:
    rows = []
    for family, cases in by_family(results).items():
        compiled = [case.compiled / case.ours for case in cases if case.compiled]
        ratios = [
            geometric_mean(case.ours / case.floor for case in cases),
            max(case.ours / case.floor for case in cases),
            geometric_mean(case.eager / case.ours for case in cases),
            min(case.eager / case.ours for case in cases),
            geometric_mean(compiled) if compiled else None,
            geometric_mean(case.best_peer / case.ours for case in cases) if compiled else None,
        ]
        rows.append([family, str(len(cases)), *(f"{r:.2f}" if r else "" for r in ratios)])
    header = ["Family", "Cases", "ours / floor", "worst", "eager / ours", "worst"]
    return markdown_table([*header, "compile / ours", "best / ours"], rows)


def case_table(results: Sequence[Result]) -> str:
    rows = []
    for result in results:
        workload = result.workload
        shapes = " * ".join("x".join(map(str, shape)) for shape in workload.shapes[:2])
        notes = (
            ["CL"] * workload.channels_last
            + ["train"] * workload.train
            + ["sliced"] * workload.sliced
        )
        what = f"`{workload.args.get('pattern', workload.op)}` {shapes} {workload.dtype}"
        times = [result.floor, result.ours, result.eager, result.compiled]
        rows.append(
            [
                workload.name,
                " ".join([what, *notes]),
                *(f"{time:.1f}" if time else "" for time in times),
                f"{result.ours / result.floor:.2f}",
                f"{result.best_peer / result.ours:.2f}",
                f"{result.our_memory / 1e6:.1f} / {result.eager_memory / 1e6:.1f}",
            ]
        )
    header = ["Case", "Call", "floor", "ours", "eager", "compile", "ours / floor", "best / ours"]
    return markdown_table([*header, "extra MB, ours / eager"], rows)


def draw_chart(rows: Mapping[str, Sequence[Result]], title: str, path: Path) -> None:
    """Each row shows the geometric means of its cases."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.5 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for label, attribute, marker in [
        ("eager", "eager", "s"),
        ("torch.compile", "compiled", "^"),
        ("myops", "ours", "o"),
    ]:
        if all(getattr(case, attribute) for cases in rows.values() for case in cases):
            means = [
                geometric_mean(getattr(case, attribute) / case.floor for case in cases)
                for cases in rows.values()
            ]
            axes.scatter(means, range(len(rows)), label=label, marker=marker)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), list(rows), fontsize=8)
    axes.set_ylim(len(rows), -1)
    axes.grid(alpha=0.3)
    axes.set(title=title, xlabel="time / floor (lower is better)")
    axes.legend()
    figure.savefig(path, dpi=110)
