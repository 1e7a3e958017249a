"""What a round measures, and the ratios that it forms."""

from collections.abc import Callable
from functools import partial

from . import programs
from .programs import IN_PROCESS

OPERATIONS = ("write", "read", "send")

TCP = "iperf3 over veth, Gbit/s"
TUNED_TCP = "iperf3 -Z -l 1M over veth, Gbit/s"
TCP_LATENCY = "sockperf, polling TCP, us"
UCX_RATE = "UCX over TCP, 8 B, M/s"
RATE = "in process: ib_write_bw, 8 B, M/s"
LATENCY = "in process: ib_send_lat, 64 B, us"
RAW = "perf raw, Gbit/s"
PERF = "perf write, Gbit/s"
CYCLES = "perf write, {}'s cycles a packet"
CLOCK = "cycles a nanosecond"
LINE = "perf write --rate 10G, share of the line"
FEW = "perf write, 1,000 queue pairs, Gbit/s"
MANY = "the same beside 99,000 idle, Gbit/s"
HEAP = "heap for each of 100,000 queue pairs, B"
SETUP = "set-up for each of {:,} queue pairs, us"
MEMIF = "perf raw over memif, Gbit/s"
CEILING = "the same with process_vm, Gbit/s"
DAEMONS = "two daemons over memif, Gbit/s"
AF_PACKET = "two daemons over veth, MTU {}, Gbit/s"

Measure = Callable[[], dict[str, float]]


def name(operation: str, loss: int = 0, place: str = "") -> str:
    return f"{place}ib_{operation}_bw{f' at {loss}% loss' if loss else ''}, Gbit/s"


def hosted(operation: str, loss: int = 0) -> str:
    return name(operation, loss, "in process: ")


def one(title: str, program: Callable[..., float], *arguments: object) -> Measure:
    return lambda: {title: program(*arguments)}


def perf_figure(key: str, *options: str) -> float:
    return float(programs.perf(*options)["total"][key])


def perf_write(duration: str) -> dict[str, float]:
    report = programs.perf(duration)
    return {PERF: report["total"]["gbit_per_s"], CLOCK: report["cycles_per_second"] / 1e9,
            **{CYCLES.format(end): report["total"][f"{end}_cycles_per_packet"]
               for end in ("client", "server")}}


def setup_cost(count: int) -> dict[str, float]:
    end = programs.perf(f"--idle-qps={count - 1}", "--duration=1ms")["client"]
    heap = {HEAP: end["setup_heap_bytes"] / count} if count == 100_000 else {}
    return {SETUP.format(count): 1e6 * end["setup_seconds"] / count} | heap


def measures(seconds: int) -> list[Measure]:
    """Those that form a ratio are close together."""
    messages = 25_000 * seconds
    duration = f"--duration={seconds / 2}"
    gigabits = partial(perf_figure, "gbit_per_s", duration)

    def in_process(operation: str, loss: int = 0) -> Measure:
        return one(hosted(operation, loss), programs.bandwidth, operation,
                   [IN_PROCESS, f"--loss={loss}%"], 2 * messages)

    return [
        *(one(name(operation, loss), programs.bandwidth, operation, [f"--loss={loss}%"], messages)
          for operation in reversed(OPERATIONS) for loss in (1, 0)),
        one(TCP, programs.tcp, seconds),
        in_process("write", 5), in_process("write", 1), in_process("write"),
        one(RAW, gigabits, "raw"),
        in_process("read"), in_process("send"),
        partial(perf_write, duration),
        one(TUNED_TCP, programs.tcp, seconds, "-Z -l 1M", 9000),
        one(UCX_RATE, programs.ucx_rate, 100_000 * seconds),
        one(RATE, programs.message_rate, 2_000_000 * seconds),
        one(TCP_LATENCY, programs.tcp_latency, seconds),
        one(LATENCY, programs.latency, "send", 64, [IN_PROCESS], 50_000),
        one("in process: ib_write_lat, us", programs.latency, "write", 2, [IN_PROCESS], 5000),
        one("ib_write_lat, us", programs.latency, "write", 2, [], 5000),
        one(LINE, perf_figure, "share_of_line_rate", duration, "--rate=10G"),
        one(FEW, gigabits, "--qps=1000"),
        one(MANY, gigabits, "--qps=1000", "--idle-qps=99000"),
        partial(setup_cost, 10_000), partial(setup_cost, 100_000),
        one(MEMIF, programs.raw_over_memif, duration),
        one(CEILING, programs.raw_over_memif, duration, "--copies=process_vm"),
        one(DAEMONS, programs.two_daemons, messages, None),
        one(AF_PACKET.format(9000), programs.two_daemons, messages // 2, 9000),
        one(AF_PACKET.format(1500), programs.two_daemons, messages // 8, 1500),
        one("idle engine, % of a core", programs.idle, seconds)]


RATIOS = {
    "ib_write_bw / iperf3": (name("write"), TCP),
    **{f"ib_{operation}_bw, 1% loss / none": (name(operation, 1), name(operation))
       for operation in OPERATIONS},
    "in process: write / iperf3": (hosted("write"), TCP),
    "in process: read / write": (hosted("read"), hosted("write")),
    "in process: send / write": (hosted("send"), hosted("write")),
    "in process: write, 1% loss / none": (hosted("write", 1), hosted("write")),
    "in process: write, 5% loss / none": (hosted("write", 5), hosted("write")),
    "in process: 8 B writes / UCX": (RATE, UCX_RATE),
    "in process: ib_send_lat / sockperf": (LATENCY, TCP_LATENCY),
    "in process: write / raw": (hosted("write"), RAW),
    "with 99,000 idle queue pairs / without": (MANY, FEW),
    "set-up for each, 100,000 / 10,000": (SETUP.format(100_000), SETUP.format(10_000)),
    "two daemons / raw with process_vm": (DAEMONS, CEILING),
    "two daemons over veth, MTU 9000 / iperf3": (AF_PACKET.format(9000), TCP)}
