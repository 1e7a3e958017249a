"""Samples, sorted by how far apart the CPUs were."""

import statistics
from dataclasses import dataclass

FARTHEST_NEAR_NS = 300


@dataclass
class Sample:
    value: float
    distances_ns: tuple[float, ...]

    def placing(self) -> str:
        placings = {"near" if each <= FARTHEST_NEAR_NS else "far" for each in self.distances_ns}
        return placings.pop() if len(placings) == 1 else "mixed"


Round = dict[str, Sample]


def values_of(rounds: list[Round], title: str, placing: str | None = None) -> list[float]:
    return [each[title].value for each in rounds if placing in (None, each[title].placing())]


def median_and_count(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({len(values)})" if values else "-"


def table(rounds: list[Round]) -> str:
    lines = [f"{'':44}{'median':>9}{'least':>9}{'most':>9}{'near':>14}{'far':>14}"]
    for title in rounds[0]:
        values = values_of(rounds, title)
        near, far = (median_and_count(values_of(rounds, title, each)) for each in ("near", "far"))
        lines.append(f"{title:44}{statistics.median(values):9.2f}{min(values):9.2f}"
                     f"{max(values):9.2f}{near:>14}{far:>14}")
    distances = [ns for each in rounds for sample in each.values() for ns in sample.distances_ns]
    lines.append(f"{'between the CPUs and back, ns':44}{statistics.median(distances):9.0f}"
                 f"{min(distances):9.0f}{max(distances):9.0f}")
    return "\n".join(lines)
