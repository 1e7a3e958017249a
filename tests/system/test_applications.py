"""Debian's rdma_cm programs and middleware, unmodified.

Middleware falls back to TCP or shared memory without a word, so each test also checks that the
engine received at least the payload.
"""

import json
import re
import socket

import pytest
from harness import (AS_NOBODY, MPI_TRANSPORTS, MPIRUN, assert_ranks_agree, await_server,
                     is_listening, total)

FABRICS = {"perfect": ["lab"], "lossy": ["lab", "--loss", "1%", "--jitter", "50us"], "run": ["run"]}
RELIABLE = pytest.mark.parametrize("engine", FABRICS, indirect=True)
UNRELIABLE = pytest.mark.parametrize("engine", ["perfect", "run"], indirect=True)
SERVER = "127.0.0.1"
MIB = 1 << 20


class Engine:
    def __init__(self, shell, fabric):
        self.shell = shell
        self.is_lossy = fabric == "lossy"
        self.client_address = SERVER if fabric == "run" else "127.0.0.2"
        self.client_device = "spindrift0" if fabric == "run" else "spindrift1"

    def start(self, command):
        return self.shell.start("spindrift", "run", "--", *command.split())

    def run(self, command):
        return self.finish(self.start(command))

    def finish(self, process):
        """What a sound program probes for is refused without a word."""
        done = self.shell.finish(process)
        assert not re.search(r"spindrift: (ibv_|rdma_|posting)", done.stderr), done.stderr
        return done.stdout

    def serve(self, server, client, ready=None):
        """Runs the client once the server is ready: by default, once it listens with rdma_cm."""
        process = self.start(server)
        await_server(process, ready or (lambda: self.shell.stat()["cm"]["listeners"]))
        return self.run(client) + self.finish(process)

    def check_carried(self, payload):
        stats = self.shell.stat()
        assert total(stats, "rx_bytes") > payload
        assert (stats["fabric"]["lost"] > 0) == self.is_lossy
        return stats


@pytest.fixture
def engine(request, shell):
    """`run` is tried without root."""
    if request.param == "run":
        request.getfixturevalue("root")
        shell.prefix = AS_NOBODY
    shell.share_run_directory()
    held = shell.hold(*FABRICS[request.param])
    yield Engine(shell, request.param)
    shell.finish(held)


@pytest.fixture
def port():
    with socket.create_server((SERVER, 0)) as free:
        return free.getsockname()[1]


@UNRELIABLE
@pytest.mark.parametrize("kind", ["uc", "ud"])
def test_unreliable_pingpong(engine, kind):
    assert "1000 iters" in engine.run(f"pair ibv_{kind}_pingpong -g 0 -c -s 4096")
    assert total(engine.check_carried(2000 * 4096), "rx_send_requests") == 2000


@RELIABLE
def test_srq_pingpong(engine):
    output = engine.run("pair ibv_srq_pingpong -g 0 -c -s 10000")
    assert "1000 iters" in output and "invalid data" not in output
    engine.check_carried(2000 * 10000)


@RELIABLE
def test_xsrq_pingpong(engine):
    assert "success" in engine.run("pair ibv_xsrq_pingpong -g 0 -n 500")
    assert total(engine.check_carried(1000 * 4096), "spray_sent") > 500


@RELIABLE
def test_rping(engine):
    options = f"-V -C 300 -S 10000 -a {SERVER}"
    engine.serve(f"rping -s {options}", f"rping -c {options} -I {engine.client_address}")
    assert total(engine.check_carried(600 * 10000), "rx_write_requests") == 300


@UNRELIABLE
def test_rping_to_the_ipv6_loopback_address(engine):
    engine.serve("rping -s -V -C 10 -a ::", "rping -c -V -C 10 -a ::1")
    assert total(engine.check_carried(0), "rx_write_requests") == 10


@RELIABLE
@pytest.mark.parametrize("migrating", ["", "-m"])
def test_ucmatose(engine, migrating):
    options = f"-c 20 -C 20 -S 10000 {migrating}"
    output = engine.serve(f"ucmatose {options}",
                          f"ucmatose {options} -s {SERVER} -b {engine.client_address}")
    assert output.count("return status 0") == 2
    assert engine.check_carried(800 * 10000)["cm"]["established"] == 40


@UNRELIABLE
def test_udaddy(engine):
    options = "-C 100 -S 1000"
    output = engine.serve(f"udaddy {options}",
                          f"udaddy {options} -s {SERVER} -b {engine.client_address}")
    assert output.count("return status 0") == 2
    assert total(engine.check_carried(200 * 1000), "rx_send_requests") == 200


@UNRELIABLE
def test_mckey(engine):
    mckey = "mckey -m 239.1.2.3 -C 100 -S 1000"
    output = engine.serve(f"{mckey} -b {SERVER}", f"{mckey} -s -b {engine.client_address}",
                          lambda: engine.shell.stat()["devices"][0]["multicast_groups"])
    assert output.count("return status 0") == 2
    assert total(engine.shell.stat(), "rx_send_requests") == 100


@UNRELIABLE
def test_xrc_through_rdma_cm(engine):
    output = engine.serve("rdma_xserver -c x", f"rdma_xclient -c x -s {SERVER}")
    assert output.count("end 0") == 2
    assert total(engine.shell.stat(), "rx_send_requests") == 1


@RELIABLE
def test_rstream(engine):
    rstream = "rstream -T verify -S 100000 -C 50"
    output = engine.serve(rstream, f"{rstream} -s {SERVER}")
    assert len(re.findall(r"^custom ", output, re.MULTILINE)) == 2 and "fail" not in output
    engine.check_carried(100 * 100000)


@RELIABLE
def test_perftest_over_rdma_cm(engine):
    perftest = "ib_write_bw -R -F -n 500"
    assert re.search(r"65536\s+500\s", engine.serve(perftest, f"{perftest} {SERVER}"))
    engine.check_carried(500 * 65536)


@RELIABLE
def test_qperf(engine, port):
    tests = "rc_bw rc_rdma_read_bw rc_rdma_write_bw ver_rc_fetch_add ver_rc_compare_swap"
    output = engine.serve(f"qperf -lp {port}", f"qperf {SERVER} -lp {port} -cm1 -t 1 {tests} quit",
                          lambda: is_listening(port))
    assert len(re.findall(r"(bw|msg_rate) += +[1-9]", output)) == 5
    stats = engine.check_carried(MIB)
    assert all(total(stats, f"rx_{kind}_requests") for kind in ("send", "read", "write", "atomic"))


@RELIABLE
@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(engine, verb):
    fio = "fio --output-format=json --name=job --ioengine=rdma --port=7788 --bs=64k --size=16m"
    # fio allows no RNR retry, so its server posts a receive for every message at the start.
    output = engine.serve(f"{fio} --rw=read --iodepth=256",
                          f"{fio} --rw=write --iodepth=8 --hostname={SERVER} --verb={verb}")
    [job] = json.JSONDecoder().raw_decode(output, output.index("{"))[0]["jobs"]
    assert (job["error"], job["write"]["io_bytes"]) == (0, 16 * MIB)
    engine.check_carried(16 * MIB)


@RELIABLE
@pytest.mark.parametrize("provider", ["verbs -e msg", "verbs;ofi_rxm -e rdm"])
def test_libfabric(engine, port, provider):
    pingpong = f"fi_pingpong -p {provider} -c -I 10"
    output = engine.serve(f"{pingpong} -B {port}", f"{pingpong} -P {port} {SERVER}",
                          lambda: is_listening(port))
    assert len(re.findall(r"^1m +10 +=10 ", output, re.MULTILINE)) == 2
    assert engine.check_carried(20 * MIB)["cm"]["established"] >= 2  # so not ofi_rxd


@pytest.mark.parametrize("host", [0, 1])
def test_a_libfabric_server_listens_where_it_was_told_to(shell, host):
    output, _ = shell.lab([], "libfabric-server", f"127.0.0.{host + 1}", "7000")
    assert output == f"spindrift{host} 127.0.0.{host + 1}:7000\n"


@RELIABLE
@pytest.mark.parametrize("transport", ["rc_verbs", "ud_verbs"])
def test_ucx(engine, port, transport):
    # Where it is built with MPI, it expects mpirun unless its input is a terminal.
    alone = "-P 0" * ("-P <" in engine.shell.run("sh", "-c", "ucx_perftest -h || true").stdout)

    def perftest(device):
        # RC needs UD beside it, to set itself up.
        transports = ",".join({transport, "ud_verbs"})
        return f"env UCX_TLS={transports} UCX_NET_DEVICES={device}:1 ucx_perftest {alone} -p {port}"

    client = f"{perftest(engine.client_device)} {SERVER} -t tag_bw -s 65536 -n 300 -w 9"
    output = engine.serve(perftest("spindrift0"), client, lambda: is_listening(port))
    assert re.search(r"Final: +300 ", output)
    counter = "rc_sent" if transport == "rc_verbs" else "unreliable_sent"
    assert total(engine.check_carried(300 * 65536), counter) >= 300 * 16


@RELIABLE
@pytest.mark.parametrize("over", MPI_TRANSPORTS)
def test_open_mpi(engine, over):
    output = engine.run(f"{MPIRUN} -n 4 {MPI_TRANSPORTS[over]} mpi-collectives")
    assert_ranks_agree(output, 4)
    # In the last round alone, each rank sends three quarters of its buffer three times.
    engine.check_carried(4 * 3 * 12 * MIB)


def test_tools_that_read_sysfs_find_the_devices(shell, any_user):
    ibstat, _ = shell.lab(["--rate", "25G"], "ibstat")
    assert re.findall(r"CA '(\w+)'", ibstat) == ["spindrift0", "spindrift1"]
    assert ibstat.count("State: Active") == ibstat.count("Rate: 25") == 2
    ibstatus, _ = shell.lab([], "ibstatus", "spindrift1")
    assert "ffff:7f00:0002" in ibstatus and "4: ACTIVE" in ibstatus
    script = "cd /sys/class/infiniband && ls && cat /sys/class/infiniband/*0/ports/1/link_layer"
    listing, _ = shell.lab([], "bash", "-c", script)
    assert listing.split() == ["spindrift0", "spindrift1", "Ethernet"]
