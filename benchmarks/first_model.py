"""The model that `backpass new table` writes, beside scikit-learn's HistGradientBoosting with its defaults.

    python -m benchmarks.first_model [--tuning] [--splits N] [--device numpy] [TABLE ...]

Prints the table of docs/first-model.md, a row at a time.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import backpass
from backpass.cli import main as command_line
from benchmarks.public_tables import JUDGING, TUNING, PublicTable

TEST_SHARE = 0.2


def split(frame: Any, seed: int) -> tuple[Any, Any]:
    """The rows to learn from, and those to test on."""
    order, tested = np.random.default_rng(seed).permutation(len(frame)), round(TEST_SHARE * len(frame))
    return frame.iloc[order[tested:]], frame.iloc[order[:tested]]


def score(table: PublicTable, predicted: Any, test: Any) -> float:
    """Accuracy, or RMSE."""
    truth = test[table.target].to_numpy()
    if table.task == "classifier":
        return float(np.mean(np.asarray(predicted).astype(str) == truth.astype(str)))
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def gain(table: PublicTable, ours: float, theirs: float) -> float:
    """How much better our score is, as a share of theirs."""
    return (ours - theirs) / theirs * (1 if table.task == "classifier" else -1)


def boosting_score(table: PublicTable, frame: Any, seed: int) -> float:
    text = frame.drop(columns=table.target).select_dtypes(exclude=["number", "bool"])
    train, test = split(frame.astype(dict.fromkeys(text, "category")), seed)
    peer = HistGradientBoostingClassifier if table.task == "classifier" else HistGradientBoostingRegressor
    fitted = peer(random_state=seed).fit(train.drop(columns=table.target), train[table.target])
    return score(table, fitted.predict(test.drop(columns=table.target)), test)


def first_model_score(table: PublicTable, frame: Any, seed: int, device: str) -> tuple[float, float]:
    """With the processor seconds that training took."""
    train, test = split(frame, seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(said := io.StringIO()):
        train_csv, test_csv, source = (str(Path(folder, name)) for name in ("train.csv", "test.csv", "model.nn"))
        train.to_csv(train_csv, index=False)
        test.drop(columns=table.target).to_csv(test_csv, index=False)
        arguments = ["new", "table", "--data", train_csv, "--target", table.target, "--task", table.task, "-o", source]
        with contextlib.redirect_stdout(said):
            if command_line(arguments):
                raise SystemExit(said.getvalue())
        started = time.process_time()
        model = backpass.load(source, device, seed)
        model.fit(train_csv)
        seconds = time.process_time() - started
        return score(table, model.predict(test_csv)["prediction"], test), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all the judging tables")
    parser.add_argument("--tuning", action="store_true", help="the tables that the settings were chosen on")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    known, gains = TUNING | JUDGING, []
    if unknown := [name for name in args.tables if name not in known]:
        parser.error(f"there is no table '{unknown[0]}'; there are {', '.join(known)}")
    print(
        "| table | rows | columns | score | boosting | Backpass | gain | seconds |\n|---|--:|--:|---|--:|--:|--:|--:|"
    )
    for name in args.tables or (TUNING if args.tuning else JUDGING):
        table, seeds = known[name], range(args.splits)
        frame = table.frame()
        theirs = float(np.mean([boosting_score(table, frame, seed) for seed in seeds]))
        scores, seconds = zip(*(first_model_score(table, frame, seed, args.device) for seed in seeds), strict=True)
        gains.append(gain(table, ours := float(np.mean(scores)), theirs))
        measure = "accuracy" if table.task == "classifier" else "RMSE"
        figures = " | ".join(f"{each:,.0f}" if each >= 1000 else f"{each:#.4g}" for each in (theirs, ours))
        print(
            f"| {name} | {len(frame):,} | {frame.shape[1] - 1} | {measure} | {figures} "
            f"| {gains[-1]:+.1%} | {np.median(seconds):.0f} |",
            flush=True,
        )
    print(f"\nBetter on {sum(each > 0 for each in gains)} of {len(gains)}; the least gain is {min(gains):+.1%}.")


if __name__ == "__main__":
    main()
