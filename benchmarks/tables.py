"""`read_table` beside pandas, in time and in memory."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.report import ms, ratio, table, timed
from jnn.data import read_table


def run(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        header = [
            "table",
            "file, MB",
            "jnn, ms",
            "pandas, ms",
            "jnn's time",
            "jnn, MB",
            "pandas, MB",
        ]
        rows = (_row(name, path) for name, path in _files(Path(folder), 100 if quick else 1))
        table("Reading a CSV file and taking every column; MB are the peak's growth", header, rows)


def _files(folder: Path, shrink: int) -> Iterator[tuple[str, Path]]:
    rng, path = np.random.default_rng(0), folder / "table.csv"

    def mixed(rows: int) -> pd.DataFrame:
        frame = pd.DataFrame(rng.standard_normal((rows, 10)).round(6)).add_prefix("x")
        kinds = rng.choice(["bean", "pea", "cress"], rows)
        return frame.assign(count=rng.integers(100, size=rows), kind=kinds)

    large, small = mixed(500_000 // shrink), mixed(50_000 // shrink)
    small.loc[len(small) // 2, "kind"] = "long " * 20_000
    frames = {
        "numbers and a text": large,
        "5% of cells empty": large.mask(rng.random(large.shape) < 0.05),
        "numbers": pd.DataFrame(rng.standard_normal((len(small), 40), np.float32)).add_prefix("x"),
        "one cell of 100,000 characters": small,
    }
    for name, frame in frames.items():
        frame.to_csv(path, index=False)
        yield f"{len(frame):,}×{frame.shape[1]}, {name}", path


def _by_jnn(path: Path) -> list[np.ndarray]:
    columns = read_table(path)
    return [columns[name] for name in columns.names]


def _by_pandas(path: Path) -> list[np.ndarray]:
    return [column.to_numpy() for _, column in pd.read_csv(path).items()]


def _row(name: str, path: Path) -> list[str]:
    own, peer = (timed(read, path) for read in (_by_jnn, _by_pandas))
    sizes = [path.stat().st_size]
    for read in (_by_jnn, _by_pandas):  # each in a new process, whose peak is its own
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            sizes.append(pool.submit(_peak_growth, read, path).result())
    file, *peaks = (f"{size / 1e6:.0f}" for size in sizes)
    return [name, file, ms(own), ms(peer), ratio(own.median, peer.median), *peaks]


def _peak_growth(read: Callable[[Path], object], path: Path) -> int:
    before = psutil.Process().memory_info().rss
    read(path)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0]) - before
