"""The human-normalised scores of the methods and games that can be aggregated together."""

from dataclasses import dataclass

import numpy as np

from zapq import published
from zapq.report.grouping import NOT_THE_METHOD, differing, methods_of
from zapq.report.outline import Comparison
from zapq.report.reading import RunRecord
from zapq.report.tables import counted, listed


@dataclass(frozen=True)
class Entry:
    """One method's scored runs, game after game."""

    runs: list[RunRecord]
    seeds_per_game: list[int]
    percent: np.ndarray
    """[runs] human-normalised scores."""

    def mean_by_game(self) -> dict[str, float]:
        games = np.array([run.task.name for run in self.runs])
        return {str(game): float(self.percent[games == game].mean()) for game in np.unique(games)}


@dataclass(frozen=True)
class Suite:
    games: list[str]
    entries: dict[str, Entry]
    notes: list[str]
    """What was left out, and what makes the entries unlike."""

    @property
    def runs(self) -> list[RunRecord]:
        return [run for entry in self.entries.values() for run in entry.runs]


def shared_suite(comparison: Comparison) -> Suite | None:
    """The most scores that form a full grid of methods and games, or None without any."""
    scored: dict[str, dict[str, list[RunRecord]]] = {m: {} for m in methods_of(comparison.groups)}
    for task, on_task in comparison.groups.items():
        for method, runs in on_task.items():
            if task.name in published.BASELINES and (with_score := comparison.scored(runs)):
                scored[method][task.name] = with_score
    methods, games = _largest_grid({method: set(games) for method, games in scored.items()})
    if not games:
        return None

    entries = {}
    for method in methods:
        runs = [run for game in games for run in scored[method][game]]
        percent = [published.human_normalised(r.task.name, comparison.score_of(r)) for r in runs]
        seeds = [len(scored[method][game]) for game in games]
        entries[method] = Entry(runs, seeds, np.array(percent))

    others = [task.name for task in comparison.groups if task.name not in games]
    left_out = {
        "Games left out, since not every method has a score on them": [
            game for game in others if game in published.BASELINES
        ],
        "Games left out, since they have no human score": [
            game for game in others if game not in published.BASELINES
        ],
        "Methods left out, since they lack a score on some of these games": [
            f"{method} (has {len(scored[method].keys() & set(games))} of {len(games)})"
            for method in scored
            if method not in methods
        ],
    }
    notes = [f"{why}: {listed(names, 12)}." for why, names in left_out.items() if names]
    return Suite(games, entries, notes + _unlikeness(entries))


def frames_text(runs: list[RunRecord]) -> str:
    frames = [run.steps * run.frame_skip for run in runs]
    ends = (f"{x / 1e6:,.4g}M" if x >= 1e6 else f"{x:,}" for x in (min(frames), max(frames)))
    return " to ".join(dict.fromkeys(ends))


def _largest_grid(games_of: dict[str, set[str]]) -> tuple[list[str], list[str]]:
    """One method that has barely begun must not cut everyone's comparison down to its games."""
    ranked = sorted(games_of, key=lambda method: -len(games_of[method]))
    grids = []
    for count in range(1, len(ranked) + 1):
        games = set.intersection(*(games_of[method] for method in ranked[:count]))
        grids.append(([method for method in games_of if games <= games_of[method]], sorted(games)))
    return max(grids, key=lambda grid: (len(grid[0]) * len(grid[1]), len(grid[0])))


def _unlikeness(entries: dict[str, Entry]) -> list[str]:
    notes = []
    budgets = {method: frames_text(entry.runs) for method, entry in entries.items()}
    if len(set(budgets.values())) > 1:
        each = listed([f"{frames} for {method}" for method, frames in budgets.items()])
        notes.append(f"The methods trained for different numbers of frames: {each}.")
    epsilons = {method: entry.runs[0].settings["eval_epsilon"] for method, entry in entries.items()}
    if len(set(epsilons.values())) > 1:
        each = listed([f"{epsilon:g} for {method}" for method, epsilon in epsilons.items()])
        notes.append(f"The methods were evaluated with different rates of random actions: {each}.")
    for method, entry in entries.items():
        if tuned := sorted(differing(entry.runs) - NOT_THE_METHOD):
            notes.append(f"The settings of {method} differ between games: {', '.join(tuned)}.")
    if few := [
        f"{method} on {counted(count, 'game')}"
        for method, entry in entries.items()
        if (count := sum(seeds < 3 for seeds in entry.seeds_per_game))
    ]:
        notes.append(
            "With fewer than 3 seeds a game the intervals are too narrow, and with one there are "
            f"none: {listed(few)}."
        )
    return notes
