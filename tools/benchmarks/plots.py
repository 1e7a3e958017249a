"""The plots of doc/performance.md: a bar to the median, and a dot for each sample."""

import statistics
import subprocess
from pathlib import Path

from . import measures as m
from .measures import at, gigabits
from .rows import Round

OURS, CEILING, OTHERS = 0x2b7bba, 0x9ecae1, 0xbbbbbb

# A measure's title, which is also the bar's label, and a colour.
Bar = tuple[str, int]


def on_link(link: str, *rivals: str) -> list[Bar]:
    return [*((gigabits(at(link, place)), OURS) for place in (m.IN_PROCESS, m.DAEMONS)),
            *((gigabits(link, rival), OTHERS) for rival in rivals)]


# For each file: what the axis shows, and groups of bars that can be compared with each other.
PLOTS: dict[str, tuple[str, list[list[Bar]]]] = {
    "bandwidth": ("Over veth, Gbit/s", [
        [*on_link(m.VETH, "iperf3"), (m.TUNED_TCP, OTHERS)],
        on_link(m.JUMBO, "iperf3"),
        on_link(m.SEGMENTED, "iperf3"),
        on_link(m.ROUTER, "iperf3 with CUBIC", "iperf3 with BBR")]),
    "shared-memory": ("Over shared memory, Gbit/s", [
        [(m.RAW, CEILING), (m.PERF, OURS)],
        [(gigabits(m.SHARED, what), OURS) for what in (
            "WRITE", "READ", "SEND", "WRITE at 1% loss", "WRITE at 5% loss",
            "WRITE at RoCE MTU 1024")],
        [(m.MEMIF_CEILING, CEILING), (gigabits(at(m.MEMIF, m.DAEMONS)), OURS)]]),
    "message-rate": ("8 B messages, millions a second", [
        [(m.rate(at(m.VETH, m.DAEMONS)), OURS), (m.UCX_RATE, OTHERS)],
        [(m.rate(m.SHARED), OURS)]]),
    "latency": ("64 B one way, µs", [
        [(m.latency(at(m.VETH, m.DAEMONS)), OURS), (m.tcp_latency("blocking"), OTHERS)],
        [(m.latency(at(m.VETH, m.IN_PROCESS)), OURS), (m.tcp_latency("polling"), OTHERS)],
        [(m.latency(m.SHARED), OURS)]])}


def script(rounds: list[Round], axis: str, groups: list[list[Bar]]) -> str:
    bars, dots, row = [], [], 0.0
    for group in groups:
        for title, colour in group:
            samples = [each[title] for each in rounds if title in each]
            label = title.rpartition(",")[0] + ("" if samples else " (not measured)")
            bars.append(f'{row} {statistics.median(samples or [0])} {colour} "{label}"')
            dots += [f"{row} {sample}" for sample in samples]
            row += 1
        row += 0.5
    return "\n".join([
        "$bars <<END", *bars, "END", "$dots <<END", *dots, "END",
        f"set terminal svg size 860,{60 + 26 * row:.0f} font 'sans,13' background 'white' "
        "noenhanced",
        f"set encoding utf8; set xlabel '{axis}'; set xrange [0:*]",
        f"set yrange [{row - 0.9}:-0.6]; set border 1; set grid xtics; unset key",
        "set xtics nomirror; set ytics nomirror scale 0",
        "plot $bars using ($2/2):1:($2/2):(0.33):3:ytic(4) with boxxyerror "
        "fillstyle solid noborder linecolor rgb variable, "
        "$dots using 2:1 pointtype 7 pointsize 0.4 linecolor 'black'\n"])


def draw(rounds: list[Round], directory: Path) -> None:
    for name, (axis, groups) in PLOTS.items():
        drawn = subprocess.run(["gnuplot"], input=script(rounds, axis, groups).encode(), check=True,
                               stdout=subprocess.PIPE, timeout=60)
        (directory / f"{name}.svg").write_bytes(drawn.stdout)
