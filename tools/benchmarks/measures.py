"""What a round measures, the ratios that it forms, and their targets."""

from collections.abc import Callable, Sequence
from functools import partial

from . import programs
from .programs import in_lab, on_veth
from .rows import Measure, Need, Plan, Ratio, Target

VETH, JUMBO, SEGMENTED, ROUTER = "MTU 1500", "MTU 9000", "software segmentation", "lossy router"
LINKS: dict[str, list[str]] = {
    VETH: [], JUMBO: ["--mtu", "9000"], SEGMENTED: ["--segment"], ROUTER: ["--loss", "1%"]}
DAEMONS, IN_PROCESS, OTHER_USER, AF_PACKET = (
    "two daemons", "in process", "another user", "af_packet daemons")
PLACES = {DAEMONS: ["--daemons"], IN_PROCESS: ["--in-process", "--no-root"],
          OTHER_USER: ["--daemons", "--other-user"],
          AF_PACKET: ["--daemons", "--driver", "af_packet"]}
SHARED, MEMIF, LONG_PATH = "shared memory", "memif", "20 ms, 5G"

TUNED_TCP = f"{VETH}: iperf3 -Z -l 1M, Gbit/s"
UCX_RATE = f"{VETH}: UCX over TCP, 8 B, M/s"
RAW = f"{SHARED}: perf raw, Gbit/s"
PERF = f"{SHARED}: perf write, Gbit/s"
MEMIF_CEILING = f"{MEMIF}: perf raw with process_vm, Gbit/s"


def at(link: str, place: str) -> str:
    return f"{link}, {place}"


def gigabits(where: str, what: str = "WRITE") -> str:
    return f"{where}: {what}, Gbit/s"


def rate(where: str) -> str:
    return f"{where}: 8 B WRITEs, M/s"


def latency(where: str) -> str:
    return f"{where}: ib_send_lat, us"


def tcp_latency(manner: str) -> str:
    return f"{VETH}: {manner} TCP, us"


def at_most(bound: float) -> Target:
    return Target(bound, is_ceiling=True)


def need(lacking: str, *command: str) -> Need:
    def reason() -> str | None:
        words = programs.obstacle(*command)
        return words and f"{lacking} ({words})"
    return reason


def link_need(link: str) -> Need:
    return need("cannot make the link", *on_veth(*LINKS[link], "--head-start", "0", "true", "true"))


def tcp_need(algorithm: str) -> Need:
    choose = f"socket().setsockopt(IPPROTO_TCP, TCP_CONGESTION, b'{algorithm}')"
    return need(f"TCP has no {algorithm}", *on_veth(
        "--head-start", "0", "true", f'/usr/bin/python3 -c "from socket import *; {choose}"'))


ROOT_NEED = need("needs root", "unshare", "--net", "setpriv", "--reuid=65534", "true")


class Planner:
    """Measures are taken in the order in which they are added, so those of a ratio are close."""

    def __init__(self, seconds: int) -> None:
        self.measures: list[Measure] = []
        self.ratios: list[Ratio] = []
        self.seconds = seconds
        # A time holds a round to its length, however slow a link turns out to be.
        self.timed = f"--duration={seconds}"
        # perftest counts only in whole seconds, and shared memory needs less.
        self.counted = f"--iters={40_000 * seconds}"
        self.perf_time = f"--duration={seconds / 2}"

    def measure(self, title: str, take: Callable[[], float], *needs: Need,
                target: Target | None = None) -> str:
        self.measures.append(Measure([title], lambda: [take()], needs, target))
        return title

    def ratio(self, title: str, above: str, *below: str, target: Target | None = None) -> None:
        self.ratios.append(Ratio(title, above, below, target))

    def tcp(self, link: str, what: str = "iperf3", options: str = "", *needs: Need) -> str:
        return self.measure(gigabits(link, what),
                            partial(programs.tcp, LINKS[link], self.seconds, options),
                            link_need(link), *needs)

    def verbs(self, link: str, place: str, operation: str = "WRITE", *needs: Need) -> str:
        return self.measure(
            gigabits(at(link, place), operation),
            partial(programs.bandwidth, on_veth(*LINKS[link], *PLACES[place]), operation.lower(),
                    self.timed), link_need(link), *needs)

    def like_write(self, where: str, measure: Callable[[str], str], operation: str) -> None:
        self.ratio(f"{where}: {operation} / WRITE", measure(operation), gigabits(where),
                   target=Target(0.9))

    def bandwidth_on(self, link: str) -> None:
        def target(bound: float) -> Target | None:
            return Target(bound) if link == VETH else None

        tcp, daemons, hosted = gigabits(link, "iperf3"), at(link, DAEMONS), at(link, IN_PROCESS)
        for operation in ("READ", "SEND"):
            self.like_write(daemons, partial(self.verbs, link, DAEMONS), operation)
        self.ratio(f"{at(link, OTHER_USER)}: WRITE / the daemon's user's",
                   self.verbs(link, OTHER_USER, "WRITE", ROOT_NEED), gigabits(daemons),
                   target=target(0.8))
        self.ratio(f"{daemons}: WRITE / iperf3", self.verbs(link, DAEMONS), tcp, target=target(0.7))
        self.tcp(link)
        self.ratio(f"{hosted}: WRITE / iperf3", self.verbs(link, IN_PROCESS), tcp, target=target(1))
        for operation in ("READ", "SEND"):
            self.like_write(hosted, partial(self.verbs, link, IN_PROCESS), operation)

    def other_ways(self) -> None:
        self.ratio(f"{at(VETH, AF_PACKET)}: WRITE / iperf3", self.verbs(VETH, AF_PACKET),
                   gigabits(VETH, "iperf3"))
        self.tcp(VETH, "iperf3 -Z -l 1M", "-Z -l 1M")

    def encryption(self) -> None:
        """Each ratio has its own measures without a key, so that its parts are taken together."""
        veth = link_need(VETH)

        def write(link: str, place: str, what: str, *key: str) -> str:
            launcher = on_veth(*LINKS[link], *PLACES[place], *key)
            return self.measure(gigabits(f"encryption, {at(link, place)}", what),
                                partial(programs.bandwidth, launcher, "write", self.timed), veth)

        for link, place in ((VETH, IN_PROCESS), (VETH, DAEMONS), (JUMBO, IN_PROCESS)):
            where = f"encryption, {at(link, place)}"
            has_targets = (link, place) == (VETH, IN_PROCESS)
            bare = write(link, place, "no key")
            keyed = write(link, place, "a key", "--encrypt")
            rival = self.measure(gigabits(where, "TLS 1.3 over TCP"),
                                 partial(programs.tls, LINKS[link], self.seconds), veth)
            self.ratio(f"{where}: a key / none", keyed, bare,
                       target=Target(0.55) if has_targets else None)
            self.ratio(f"{where}: a key / TLS", keyed, rival,
                       target=Target(1) if has_targets else None)

        def small(*key: str) -> float:
            return programs.latency(on_veth(*PLACES[IN_PROCESS], *key), "send", 64,
                                    10_000 * self.seconds)

        def latencies() -> Sequence[float]:
            bare, keyed = small(), small("--encrypt")
            return [keyed - bare, bare, keyed]

        self.measures.append(Measure(
            [f"encryption, {at(VETH, IN_PROCESS)}: ib_send_lat, {what}, us"
             for what in ("added by a key", "no key", "a key")], latencies, [veth], at_most(1)))

    def lossy_router(self) -> None:
        rivals = [self.tcp(ROUTER, f"iperf3 with {name.upper()}", f"--congestion={name}",
                           tcp_need(name)) for name in ("cubic", "bbr")]
        for place in (IN_PROCESS, DAEMONS):
            self.ratio(f"{at(ROUTER, place)}: WRITE / the better TCP", self.verbs(ROUTER, place),
                       *rivals, target=Target(1))

    def small_messages(self) -> None:
        veth, shared = link_need(VETH), in_lab("--in-process")
        daemons, hosted = at(VETH, DAEMONS), at(VETH, IN_PROCESS)
        launchers = {daemons: on_veth(*PLACES[DAEMONS]), hosted: on_veth(*PLACES[IN_PROCESS]),
                     SHARED: shared}
        needs: dict[str, list[Need]] = {daemons: [veth], hosted: [veth], SHARED: []}

        self.measure(UCX_RATE, partial(programs.ucx_rate, 100_000 * self.seconds), veth)
        for where, bound in ((daemons, 10), (SHARED, 30)):
            self.measure(rate(where), partial(programs.message_rate, launchers[where], self.timed),
                         *needs[where])
            self.ratio(f"{where}: 8 B WRITEs / UCX over TCP", rate(where), UCX_RATE,
                       target=Target(bound))

        for manner, bounds in (("blocking", {daemons: 2.5}),
                               ("polling", {hosted: 1.5, SHARED: 0.33})):
            self.measure(tcp_latency(manner),
                         partial(programs.tcp_latency, self.seconds, manner == "polling"), veth)
            for where, most in bounds.items():
                self.measure(latency(where), partial(programs.latency, launchers[where], "send", 64,
                                                     10_000 * self.seconds), *needs[where])
                self.ratio(f"{where}: ib_send_lat / {manner} TCP", latency(where),
                           tcp_latency(manner), target=at_most(most))
        self.measure(f"{SHARED}: ib_write_lat, us",
                     partial(programs.latency, shared, "write", 2, 2000 * self.seconds))

    def shared_memory(self) -> None:
        def hosted(operation: str, variant: str = "", *options: str) -> str:
            return self.measure(gigabits(SHARED, operation + variant), partial(
                programs.bandwidth, in_lab("--in-process", *options), operation.lower(),
                self.counted))

        write = gigabits(SHARED)
        for loss, bound in (("5%", 0.75), ("1%", 0.9)):
            self.ratio(f"{SHARED}: WRITE at {loss} loss / none",
                       hosted("WRITE", f" at {loss} loss", f"--loss={loss}"), write,
                       target=Target(bound))
        hosted("WRITE")
        self.ratio(f"{SHARED}: RoCE MTU 1024 / 4096",
                   hosted("WRITE", " at RoCE MTU 1024", "--mtu=1024"), write, target=Target(0.6))
        for operation in ("READ", "SEND"):
            self.like_write(SHARED, hosted, operation)

    def perf(self, title: str, *options: str, key: str = "gbit_per_s",
             target: Target | None = None) -> str:
        return self.measure(
            title, lambda: float(programs.perf(self.perf_time, *options)["total"][key]),
            target=target)

    def ceiling(self) -> None:
        ends = ("client", "server")

        def write() -> Sequence[float]:
            report = programs.perf(self.perf_time)
            return [report["total"]["gbit_per_s"], report["cycles_per_second"] / 1e9,
                    *(report["total"][f"{end}_cycles_per_packet"] for end in ends)]

        self.measures.append(Measure(
            [PERF, f"{SHARED}: perf write, cycles a nanosecond",
             *(f"{SHARED}: perf write, {end}'s cycles a packet" for end in ends)], write))
        self.ratio(f"{SHARED}: perf write / perf raw", PERF, self.perf(RAW, "raw"),
                   target=Target(0.85))
        self.perf(f"{SHARED}: perf --rate 10G, share of the line", "--rate=10G",
                  key="share_of_line_rate", target=Target(0.95))

    def many_queue_pairs(self) -> None:
        def set_up(count: int) -> Sequence[float]:
            end = programs.perf(f"--idle-qps={count - 1}", "--duration=1ms")["client"]
            return [end["setup_heap_bytes"] / count, 1e6 * end["setup_seconds"] / count]

        few = self.perf(gigabits("queue pairs", "1,000 busy"), "--qps=1000")
        many = self.perf(gigabits("queue pairs", "1,000 busy beside 99,000 idle"), "--qps=1000",
                         "--idle-qps=99000")
        self.ratio("queue pairs: beside 99,000 idle / alone", many, few, target=Target(0.8))
        times = {count: f"queue pairs: set-up for each of {count:,}, us"
                 for count in (10_000, 100_000)}
        self.measure(times[10_000], lambda: set_up(10_000)[1])
        self.measures.append(Measure(
            ["queue pairs: heap for each of 100,000 idle, B", times[100_000]],
            partial(set_up, 100_000), target=at_most(1024)))
        self.ratio("queue pairs: set-up for each, 100,000 / 10,000", times[100_000], times[10_000])

    def memif(self) -> None:
        veth = link_need(VETH)
        self.measure(MEMIF_CEILING,
                     partial(programs.raw_over_memif, self.perf_time, "--copies=process_vm"), veth)
        daemons = self.measure(gigabits(at(MEMIF, DAEMONS)),
                               partial(programs.daemons_over_memif, self.timed), veth)
        self.ratio(f"{at(MEMIF, DAEMONS)}: WRITE / raw with process_vm", daemons, MEMIF_CEILING,
                   target=Target(0.6))

    def long_path(self) -> None:
        """perftest keeps 128 messages under way. At 64 KiB they are a third of this path."""
        def share(size: int) -> float:
            # The margins leave the ramp out.
            return programs.bandwidth(
                in_lab("--delay=20ms", "--rate=5G"), "write", f"--duration={3 * self.seconds}",
                f"--margin={self.seconds}", size=size) / 5

        for what, size in (("default 64 KiB (at most 0.34)", 65536), ("--size=1048576", 1048576)):
            self.measure(f"{LONG_PATH}: share of the link, {what}", partial(share, size),
                         target=Target(0.85))

    def control_plane(self) -> None:
        def take() -> Sequence[float]:
            return programs.control_load(100_000, 10_000 * self.seconds)[::-1]

        # The last figure is the greatest, so it has the target.
        titles = [f"control plane: a core's longest hold until {what}, ms" for what in (
            "a loop on registration", "their holder is killed", "they are listed",
            "100,000 queue pairs are made")]
        self.measures.append(Measure(titles, take, [link_need(VETH)], at_most(1)))

    def idle(self) -> None:
        self.measure("idle daemon on the socket port, % of a core",
                     partial(programs.idle_daemon, self.seconds), link_need(VETH),
                     target=at_most(1))


def plan(seconds: int) -> Plan:
    planner = Planner(seconds)
    planner.bandwidth_on(VETH)
    planner.other_ways()
    planner.bandwidth_on(JUMBO)
    planner.bandwidth_on(SEGMENTED)
    planner.encryption()
    planner.lossy_router()
    planner.small_messages()
    planner.shared_memory()
    planner.ceiling()
    planner.memif()
    planner.many_queue_pairs()
    planner.long_path()
    planner.control_plane()
    planner.idle()
    return Plan(planner.measures, planner.ratios)
