"""The plots of doc/performance.md: a bar to the median, and a dot for each sample."""

import statistics
import subprocess
from pathlib import Path

from . import measures as m
from .samples import Round, values_of

OURS, CEILING, OTHERS = 0x2b7bba, 0x9ecae1, 0xbbbbbb

# For each file: what the axis shows, and each bar's label, measure and colour.
PLOTS = {
    "bandwidth": ("64 KiB messages, Gbit/s", [
        ("raw, the ceiling in process", m.RAW, CEILING),
        ("in process: WRITE", m.hosted("write"), OURS),
        ("READ", m.hosted("read"), OURS),
        ("SEND", m.hosted("send"), OURS),
        ("WRITE at 1% loss", m.hosted("write", 1), OURS),
        ("WRITE at 5% loss", m.hosted("write", 5), OURS),
        ("raw with process_vm over memif", m.CEILING, CEILING),
        ("two daemons over memif", m.DAEMONS, OURS),
        ("two daemons over veth, MTU 9000", m.AF_PACKET.format(9000), OURS),
        ("two daemons over veth, MTU 1500", m.AF_PACKET.format(1500), OURS),
        ("iperf3 over veth", m.TCP, OTHERS),
        ("iperf3, tuned", m.TUNED_TCP, OTHERS)]),
    "message-rate": ("8 B messages, millions a second", [
        ("in process: ib_write_bw", m.RATE, OURS),
        ("UCX over TCP", m.UCX_RATE, OTHERS)]),
    "latency": ("64 B one way, µs", [
        ("in process: ib_send_lat", m.LATENCY, OURS),
        ("sockperf, polling TCP", m.TCP_LATENCY, OTHERS)])}


def script(rounds: list[Round], axis: str, bars: list[tuple[str, str, int]]) -> str:
    medians = [f'{row} {statistics.median(values_of(rounds, title))} {colour} "{label}"'
               for row, (label, title, colour) in enumerate(bars)]
    dots = [f"{row} {each[title].value} {int(each[title].placing() == 'near')}"
            for row, (_, title, _) in enumerate(bars) for each in rounds]
    return "\n".join([
        "$bars <<END", *medians, "END", "$dots <<END", *dots, "END",
        f"set terminal svg size 760,{90 + 26 * len(bars)} font 'sans,13' background 'white' "
        "noenhanced",
        f"set encoding utf8; set xlabel '{axis}'; set xrange [0:*]; set lmargin 30",
        f"set yrange [{len(bars) - 0.4}:-0.6]; set border 1; set grid xtics",
        "set xtics nomirror; set ytics nomirror scale 0; set key above right horizontal",
        "plot $bars using ($2/2):1:($2/2):(0.33):3:ytic(4) with boxxyerror "
        "fillstyle solid noborder linecolor rgb variable notitle, "
        "$dots using ($3 > 0 ? $2 : NaN):1 pointtype 7 pointsize 0.4 linecolor 'black' "
        "title 'CPUs near', "
        "$dots using ($3 > 0 ? NaN : $2):1 pointtype 2 pointsize 0.5 linecolor '#d95f02' "
        "title 'far, or moved'\n"])


def draw(rounds: list[Round], directory: Path) -> None:
    for name, (axis, bars) in PLOTS.items():
        drawn = subprocess.run(["gnuplot"], input=script(rounds, axis, bars).encode(), check=True,
                               stdout=subprocess.PIPE, timeout=60)
        (directory / f"{name}.svg").write_bytes(drawn.stdout)
