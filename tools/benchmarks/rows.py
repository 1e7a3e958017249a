"""What a row is, which rows a pattern chooses, and how their samples are summed up."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Round = dict[str, float]
# Gives the reason why something cannot be measured here, if there is one.
Need = Callable[[], str | None]


@dataclass(frozen=True)
class Target:
    bound: float
    is_ceiling: bool = False

    def is_met(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound

    def __str__(self) -> str:
        return f"{'<=' if self.is_ceiling else '>='} {self.bound:g}"


@dataclass(frozen=True)
class Measure:
    """One run of a program, which gives a value for each title."""
    titles: Sequence[str]
    take: Callable[[], Sequence[float]]
    needs: Sequence[Need] = ()
    target: Target | None = None  # of the first title


@dataclass(frozen=True)
class Ratio:
    """Of one measure to the greatest of some others, within a round."""
    title: str
    above: str
    below: Sequence[str]
    target: Target | None = None

    @property
    def parts(self) -> set[str]:
        return {self.above, *self.below}


@dataclass(frozen=True)
class Plan:
    measures: Sequence[Measure]
    ratios: Sequence[Ratio]

    def titles(self) -> list[str]:
        return [*(title for measure in self.measures for title in measure.titles),
                *(ratio.title for ratio in self.ratios)]

    def targets(self) -> dict[str, Target]:
        return ({each.titles[0]: each.target for each in self.measures if each.target}
                | {each.title: each.target for each in self.ratios if each.target})

    def only(self, pattern: re.Pattern[str]) -> "Plan":
        """The rows that match, and the measures that those ratios need."""
        ratios = [ratio for ratio in self.ratios if pattern.search(ratio.title)]
        wanted = set(filter(pattern.search, self.titles())).union(*(each.parts for each in ratios))
        return Plan([each for each in self.measures if wanted.intersection(each.titles)], ratios)

    def obstacles(self) -> dict[str, str]:
        """The reason for each row that cannot be measured here."""
        reasons: dict[str, str] = {}
        for measure in self.measures:
            if reason := next(filter(None, (need() for need in measure.needs)), None):
                reasons |= dict.fromkeys(measure.titles, reason)
        return reasons | {ratio.title: reasons[part] for ratio in self.ratios
                          for part in sorted(ratio.parts) if part in reasons}

    def ratios_in(self, values: Round) -> Round:
        return {ratio.title: values[ratio.above] / max(values[title] for title in ratio.below)
                for ratio in self.ratios if ratio.parts <= values.keys()}


@dataclass(frozen=True)
class Row:
    title: str
    samples: list[float]
    median: float | None
    target: str | None
    missed: bool
    failures: int
    left_out: str | None


def summarise(plan: Plan, rounds: list[Round], left_out: dict[str, str]) -> list[Row]:
    rows = []
    targets = plan.targets()
    for title in plan.titles():
        samples = [each[title] for each in rounds if title in each]
        median = statistics.median(samples) if samples else None
        target = targets.get(title)
        missed = target is not None and median is not None and not target.is_met(median)
        failures = 0 if title in left_out else len(rounds) - len(samples)
        rows.append(Row(title, samples, median, str(target) if target else None, missed, failures,
                        left_out.get(title)))
    return rows


def figure(value: float) -> str:
    return f"{value:9.{0 if value >= 100 else 2 if value >= 1 else 3}f}"


def table(rows: list[Row]) -> str:
    width = max(len(row.title) for row in rows)
    lines = [f"{'':{width}}{'median':>9}{'least':>9}{'most':>9}  target"]
    for row in rows:
        figures = ([] if row.median is None else [row.median, min(row.samples), max(row.samples)])
        notes = [f"{row.target or '':7}", "missed" if row.missed else "",
                 f"FAILED in {row.failures} of the rounds" if row.failures else "",
                 f"left out: {row.left_out}" if row.left_out else ""]
        lines.append(f"{row.title:{width}}{''.join(map(figure, figures)):27}  "
                     + "  ".join(filter(None, notes)))
    return "\n".join(line.rstrip() for line in lines)
