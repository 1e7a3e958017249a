"""Runs one program once, and reads its result."""

import json
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SPINDRIFT = str(ROOT / "build/apps/spindrift/spindrift")
SERVER = "192.0.2.1"
IN_PROCESS = "--in-process"
BANDWIDTH = ("--report_gbits", "--noPeak")


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        raise SystemExit(f"tools/bench: {shlex.join(map(str, command))} failed:\n"
                         f"{done.stdout}{done.stderr}")
    return done.stdout


def number_in(text: str, pattern: str) -> float:
    found = re.search(pattern, text)
    if found is None:
        raise SystemExit(f"tools/bench: no result in:\n{text}")
    return float(found[1])


def distance() -> float:
    return float(output_of(ROOT / "build/apps/core_distance/core-distance"))


def result_line(output: str, size: int) -> list[float]:
    rows = [line.split() for line in output.splitlines()]
    return [float(column) for column in next(row for row in rows if row[:1] == [str(size)])]


def perftest(program: str, size: int, lab: list[str], *options: str) -> list[float]:
    return result_line(output_of(SPINDRIFT, "lab", *lab, "--", ROOT / "tools/pair", program,
                                 "--CPU-freq", f"--size={size}", *options), size)


def bandwidth(operation: str, lab: list[str], messages: int) -> float:
    return perftest(f"ib_{operation}_bw", 65536, lab, *BANDWIDTH, f"--iters={messages}")[3]


def message_rate(messages: int) -> float:
    return perftest("ib_write_bw", 8, [IN_PROCESS], "--noPeak", f"--iters={messages}")[4]


def latency(operation: str, size: int, lab: list[str], trips: int) -> float:
    return perftest(f"ib_{operation}_lat", size, lab, f"--iters={trips}")[4]


def perf(*options: str) -> Any:
    return json.loads(output_of(SPINDRIFT, "perf", "--json", *options))


def over_veth(server: str, client: str, mtu: int = 1500) -> str:
    return output_of(ROOT / "tools/veth-pair", "--mtu", str(mtu), server, client)


def memif(role: str, directory: str) -> str:
    return f"net_memif0,role={role},socket={directory}/memif,socket-abstract=no,bsize=4352,rsize=8"


def raw_over_memif(*options: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        server = [SPINDRIFT, "perf", "--server", "--", "--vdev", memif("server", directory)]
        client = [SPINDRIFT, "perf", "raw", "--json", *options, "--client", SERVER, "--", "--vdev",
                  memif("client", directory)]
        output = over_veth(shlex.join(server), shlex.join(client))
    return float(json.loads(output)["total"]["gbit_per_s"])


def two_daemons(messages: int, veth_mtu: int | None) -> float:
    """Over veth with af_packet, or without an MTU over memif."""
    with tempfile.TemporaryDirectory() as directory:
        for host, role in enumerate(("server", "client"), 1):
            device = f'interface = "{role}"' if veth_mtu else f"""
                dpdk = "{memif(role, directory)}"
                mtu = 4300
                addresses = ["198.18.0.{host}/24"]"""
            Path(directory, f"{role}.toml").write_text(
                f'version = 1\n[[device]]\nrate = "40G"\n{device}\n')
        output = output_of(ROOT / "tools/benchmarks/two-daemons", directory, str(veth_mtu or 1500),
                           "ib_write_bw", "--CPU-freq", *BANDWIDTH, f"--iters={messages}")
    return result_line(output, 65536)[3]


def tcp(seconds: int, options: str = "", mtu: int = 1500) -> float:
    client = f"iperf3 --client {SERVER} --json --time={seconds} {options}"
    report = json.loads(over_veth("iperf3 --server --one-off", client, mtu))
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9


def tcp_latency(seconds: int) -> float:
    """One way."""
    options = f"--tcp --nonblocked --ip {SERVER}"
    output = over_veth(f"sockperf server {options}",
                       f"sockperf ping-pong {options} --msg-size 64 --time {seconds}")
    return number_in(output, r"percentile 50.000 = +([\d.]+)")


def ucx_rate(messages: int) -> float:
    program = "env UCX_TLS=tcp ucx_perftest"
    output = over_veth(program, f"{program} {SERVER} -t tag_bw -s 8 -n {messages}")
    return number_in(output, r"Final:.* (\d+)\n") / 1e6


def cpu_seconds(process: int) -> float:
    tasks = Path(f"/proc/{process}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def idle(seconds: int) -> float:
    """With a channel open, after a transfer."""
    script = '"$0" ibv_rc_pingpong -g 0 >/dev/null && "$1" stat --json | jq .engine_pid && cat'
    with subprocess.Popen([SPINDRIFT, "lab", "--", "sh", "-c", script, ROOT / "tools/pair",
                           SPINDRIFT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lab:
        assert lab.stdout is not None
        engine = int(lab.stdout.readline())
        before = cpu_seconds(engine)
        time.sleep(seconds)
        return 100 * (cpu_seconds(engine) - before) / seconds
