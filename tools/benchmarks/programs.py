"""Runs one program once, and reads its result."""

import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SPINDRIFT = str(ROOT / "build/apps/spindrift/spindrift")
CALIBRATED = str(ROOT / "tools/calibrated")
VETH_PAIR = str(ROOT / "tools/veth-pair")
CONTROL_LOAD = str(ROOT / "build/control-load")
TLS_STREAM = str(ROOT / "build/tls-stream")
SERVER = "192.0.2.1"
PATIENCE_SECONDS = 120

Words = Sequence[str]


class Failure(Exception):
    """A program failed, or gave no result."""


def output_of(*command: str, wrapper: Words = ()) -> str:
    # An interruption lets a launcher end what it has started, where killing it would not.
    limited = ["timeout", "--foreground", str(PATIENCE_SECONDS), *command]
    done = subprocess.run([*wrapper, *limited], stdin=subprocess.DEVNULL, capture_output=True,
                          text=True)
    if done.returncode != 0:
        raise Failure(f"{shlex.join(command)} ended with status {done.returncode}:\n"
                      f"{done.stdout}{done.stderr}")
    return done.stdout


@cache
def obstacle(*command: str) -> str | None:
    """Why a command cannot run here, in its own last words."""
    try:
        output_of(*command)
    except Failure as failure:
        return str(failure).strip().splitlines()[-1]
    return None


def number_in(text: str, pattern: str) -> float:
    found = re.search(pattern, text)
    if found is None:
        raise Failure(f"no result in:\n{text}")
    return float(found[1])


def in_lab(*options: str) -> Words:
    return SPINDRIFT, "lab", *options, "--", str(ROOT / "tools/pair")


def on_veth(*options: str) -> tuple[str, ...]:
    return VETH_PAIR, *options


def perftest(launcher: Words, program: str, size: int, column: int, *options: str) -> float:
    words = [program, "--CPU-freq", f"--size={size}", *options]
    output = output_of(*launcher, *([shlex.join(words)] if launcher[0] == VETH_PAIR else words),
                       wrapper=[CALIBRATED])
    return number_in(output, rf"(?m)^ *{size}(?:\s+\S+){{{column - 1}}}\s+([\d.]+)")


def bandwidth(launcher: Words, operation: str, *options: str, size: int = 65536) -> float:
    return perftest(launcher, f"ib_{operation}_bw", size, 3, "--report_gbits", "--noPeak", *options)


def message_rate(launcher: Words, *options: str) -> float:
    return perftest(launcher, "ib_write_bw", 8, 4, "--noPeak", *options)


def latency(launcher: Words, operation: str, size: int, trips: int) -> float:
    """The median of half the round trip."""
    return perftest(launcher, f"ib_{operation}_lat", size, 4, f"--iters={trips}")


def perf(*options: str) -> Any:
    return json.loads(output_of(SPINDRIFT, "perf", "--json", *options))


def memif(role: str, directory: str) -> str:
    return f"net_memif0,role={role},socket={directory}/memif,socket-abstract=no,bsize=4352,rsize=8"


def raw_over_memif(*options: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        server = [SPINDRIFT, "perf", "--server", "--", "--vdev", memif("server", directory)]
        client = [SPINDRIFT, "perf", "raw", "--json", *options, "--client", SERVER, "--", "--vdev",
                  memif("client", directory)]
        output = output_of(VETH_PAIR, shlex.join(server), shlex.join(client))
    return float(json.loads(output)["total"]["gbit_per_s"])


def daemons_over_memif(*options: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        for host, role in enumerate(("server", "client"), 1):
            Path(directory, f"{role}.toml").write_text(f"""version = 1
                [[device]]
                dpdk = "{memif(role, directory)}"
                mtu = 4300
                addresses = ["198.18.0.{host}/24"]
                """)
        return bandwidth(on_veth("--config", directory), "write", *options)


def tcp(link: Words, seconds: int, options: str = "") -> float:
    output = output_of(VETH_PAIR, *link, "iperf3 --server --one-off",
                       f"iperf3 --client {SERVER} --json --time={seconds} {options}")
    report = json.loads(output)
    if "error" in report:  # with --json its status does not tell
        raise Failure(f"iperf3: {report['error']}")
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9


def tls(link: Words, seconds: int) -> float:
    output = output_of(VETH_PAIR, *link, shlex.quote(TLS_STREAM),
                       shlex.join([TLS_STREAM, SERVER, str(seconds)]))
    return number_in(output, r"([\d.]+) Gbit/s")


def tcp_latency(seconds: int, polling: bool) -> float:
    """The median of half the round trip."""
    options = f"--tcp --ip {SERVER}{' --nonblocked' if polling else ''}"
    client = f"sockperf ping-pong {options} --msg-size 64 --time {seconds}"
    output = output_of(VETH_PAIR, f"sockperf server {options}", client)
    return number_in(output, r"percentile 50.000 = +([\d.]+)")


def ucx_rate(messages: int) -> float:
    program = "UCX_TLS=tcp UCX_NET_DEVICES=wire ucx_perftest"
    # Where it is built with MPI, it expects mpirun unless its input is a terminal.
    if "-P <" in subprocess.getoutput("ucx_perftest -h"):
        program += " -P 0"
    output = output_of(VETH_PAIR, program, f"{program} {SERVER} -t tag_bw -s 8 -n {messages}")
    return number_in(output, r"Final:.* (\d+)\n") / 1e6


def idle_daemon(seconds: int) -> float:
    """In percent of a core, for all its threads, just after a transfer."""
    transfer = "ib_read_bw --CPU-freq --iters=100"
    output = output_of(VETH_PAIR, "--daemons", transfer, f"""set -e
        {transfer} {SERVER} >&2
        daemon=$(spindrift stat --json | jq .engine_pid)
        used() {{ cut --delimiter=' ' --fields=1 /proc/$daemon/task/*/schedstat | xargs; }}
        used; sleep {seconds}; used""")
    before, after = (sum(map(int, line.split())) for line in output.splitlines())
    if before == 0:
        raise Failure("this kernel does not count a thread's time in schedstat")
    return 100 * (after - before) / 1e9 / seconds


def control_load(qps: int, registrations: int) -> list[float]:
    """The most CPU time, in ms, for which a core of a busy daemon has been kept from polling.

    The daemon only counts the maximum since its start, so each figure includes those before it:
    after a client has made its queue pairs, after a listing of them, after the client has been
    killed, and after another has looped on registration.
    """
    transfer = "ib_write_bw --CPU-freq --qp=2 --size=4096 --tx-depth=4 --run_infinitely"
    with tempfile.TemporaryDirectory() as directory:
        for role in ("server", "client"):
            Path(directory, f"{role}.toml").write_text(
                'version = 1\ncores = 2\n[[device]]\ninterface = "wire"\n')
        # The server fails when its client is killed, which is how this transfer ends.
        output = output_of(VETH_PAIR, "--config", directory, f"{transfer} || true", f"""set -e
            ask() {{ spindrift stat --json | jq --exit-status "$1"; }}
            held() {{ ask '[.cores[].max_control_message_ns] | max'; }}
            flows() {{
                before=$(ask .devices[0].counters.rc_sent)
                until ask ".devices[0].counters.rc_sent > $before + 100" >/dev/null; do
                    kill -0 $1
                done
            }}
            {transfer} {SERVER} >&2 &
            bystander=$!
            flows $bystander
            mkfifo {directory}/pid
            {CONTROL_LOAD} hold {qps} >{directory}/pid &
            read holder <{directory}/pid
            held
            [ $(spindrift stat --by qp | wc --lines) -gt {qps} ]
            held
            kill -KILL $holder
            until ask '.clients | length == 1' >/dev/null; do sleep 0.1; done
            held
            {CONTROL_LOAD} register {registrations}
            held
            flows $bystander
            kill $bystander""")
    return [int(line) / 1e6 for line in output.split()]
