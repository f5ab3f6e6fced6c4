"""The paper's experiments. Each finished piece is kept, so that an interrupted run can resume."""

import argparse
import json
import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from . import download, experiments, paper_report, tasks

REPEATS, QUICK_REPEATS = 500, 10


class Piece(NamedTuple):
    data_set: str
    task: str
    seeds: range | None = None  # out of sample if given

    def path(self, folder: Path) -> Path:
        repeats = "" if self.seeds is None else f".repeats{self.seeds.start}-{self.seeds.stop}"
        return folder / f"{self.data_set}.{self.task}{repeats}.json"


def pieces(quick: bool) -> list[Piece]:
    sets = tasks.all_tasks()
    whole = [
        Piece(name, task) for name, group in sets.items() for task in list(group)[: 1 if quick else None]
    ]
    starts = range(0, QUICK_REPEATS if quick else REPEATS, QUICK_REPEATS)
    repeated = list(sets["Reuters"])[: 1 if quick else None]
    return whole[::-1] + [
        Piece("Reuters", task, range(s, s + QUICK_REPEATS)) for s in starts for task in repeated
    ]


def compute(piece: Piece) -> tuple[Piece, dict[str, Any]]:
    task = tasks.all_tasks()[piece.data_set][piece.task]()
    with threadpool_limits(1):  # each core has a process of its own
        if piece.seeds is None:
            return piece, experiments.in_sample(piece.data_set, task)
        return piece, experiments.out_of_sample(task, piece.seeds)


def complete(
    wanted: list[Piece], folder: Path, map_pieces: Callable[..., Any]
) -> dict[Piece, dict[str, Any]]:
    folder.mkdir(parents=True, exist_ok=True)
    missing = [piece for piece in wanted if not piece.path(folder).exists()]
    for piece, result in tqdm(
        map_pieces(compute, missing), total=len(wanted), initial=len(wanted) - len(missing)
    ):
        draft = piece.path(folder).with_suffix(".draft")
        draft.write_text(json.dumps(result))
        draft.replace(piece.path(folder))
    return {piece: json.loads(piece.path(folder).read_text()) for piece in wanted}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one task of each set, and 10 repeats")
    parser.add_argument("--folder", type=Path, default=Path("build/paper"), help="delete it to start afresh")
    parser.add_argument("--processes", type=int, default=min(8, os.cpu_count() or 1))
    options = parser.parse_args()
    for files in download.FILES.values():
        for name in files:
            download.locate(name)
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        results = complete(pieces(options.quick), options.folder, pool.imap_unordered)

    whole: dict[str, list[dict[str, float]]] = {}
    repeated: dict[str, dict[str, list[float]]] = {}
    for piece, result in results.items():
        if piece.seeds is None:
            whole.setdefault(piece.data_set, []).append(result)
        else:
            for method, values in result.items():
                repeated.setdefault(piece.task, {}).setdefault(method, []).extend(values)
    print(paper_report.accuracy_table(whole), paper_report.out_of_sample_table(repeated), sep="\n\n")
    paper_report.draw(repeated, options.folder / "out_of_sample.png")
    print(f"\nThe error bars are in {options.folder / 'out_of_sample.png'}")


if __name__ == "__main__":
    main()
