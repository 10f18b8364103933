"""Times myops beside eager torch, torch.compile and the floor, and checks each result."""

import argparse
import contextlib
import platform
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks.harvest import harvested
from benchmarks.interfaces import interface_table
from benchmarks.latency import latency_table
from benchmarks.measure import measure
from benchmarks.models import model_table
from benchmarks.report import by_family, case_table, draw_chart, summary_table
from benchmarks.sweep import sweep
from benchmarks.unseen import FAMILIES, unseen
from benchmarks.workloads import listed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    families = sorted({*FAMILIES, *(workload.family for workload in listed())})
    parser.add_argument(
        "--family",
        nargs="+",
        choices=families,
        help="default: all on a GPU; on the CPU rearrange, the one with kernels of its own",
    )
    parser.add_argument("--case", default="", help="only cases whose name holds this text")
    parser.add_argument("--unseen", type=int, metavar="SEED", help="draw shapes from this seed")
    parser.add_argument("--sweep", type=int, metavar="SEED", help="real networks' calls instead")
    parser.add_argument("--models", nargs="*", metavar="NAME", help="time optimize on whole models")
    parser.add_argument("--count", type=int, default=24, help="cases in each family, or the sweep")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--untuned", action="store_true", help="turn cudnn.benchmark off for all")
    parser.add_argument("--latency", action="store_true", help="time calls on tiny tensors instead")
    parser.add_argument("--interfaces", action="store_true", help="time each way to call instead")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cuda", "cpu"], default=default_device)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    arguments = parser.parse_args()
    arguments.family = arguments.family or (
        families if arguments.device == "cuda" else ["rearrange"]
    )
    return arguments


def main() -> None:
    arguments = parse_arguments()
    on_gpu = arguments.device == "cuda"
    threads = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    title = f"{torch.cuda.get_device_name() if on_gpu else threads}, torch {torch.__version__}"
    if arguments.latency:
        print(f"{title}\n\n{latency_table(arguments.device)}")
        return

    if arguments.interfaces:
        table = interface_table(arguments.device, not arguments.no_compile, arguments.out / "cpp")
        print(f"{title}\n\n{table}")
        return

    if arguments.models is not None:
        table = model_table(arguments.models, arguments.device, not arguments.no_compile)
        print(f"{title}\n\n{table}")
        return

    name, drawn = "listed", listed()
    if arguments.unseen is not None:
        name, drawn = f"seed{arguments.unseen}", list(unseen(arguments.unseen, arguments.count))
    if arguments.sweep is not None:
        calls = harvested(arguments.out / "harvested.jsonl")
        name, drawn = (
            f"sweep{arguments.sweep}",
            list(sweep(calls, arguments.sweep, arguments.count)),
        )
    workloads = [w for w in drawn if w.family in arguments.family and arguments.case in w.name]
    if not workloads:
        raise SystemExit("No workload matches --family and --case.")
    results = []
    # Graphs cannot be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()) if on_gpu else contextlib.nullcontext():
        for workload in (progress := tqdm(workloads, unit="case")):
            progress.set_description(f"{workload.family}: {workload.name}")
            results.append(
                measure(workload, arguments.device, not arguments.no_compile, not arguments.untuned)
            )
            torch.cuda.empty_cache()

    report = f"# {title}\n\n{case_table(results)}\n\nTimes are in us.\n\n{summary_table(results)}\n"
    arguments.out.mkdir(parents=True, exist_ok=True)
    stem = arguments.out / name
    stem.with_suffix(".md").write_text(report)
    cases = {f"{each.workload.family}: {each.workload.name}": [each] for each in results}
    draw_chart(cases, title, stem.with_suffix(".png"))
    draw_chart(by_family(results), title, Path(f"{stem}-families.png"))
    print(f"{report}\nWrote {stem}.md, {stem}.png and {stem}-families.png")


if __name__ == "__main__":
    main()
