"""The newest UCX, libfabric, Open MPI, MPICH and mpi4py, with nothing set for Spindrift's sake.

Only on one host is an MPI told something, which is to do without its own shared memory.
"""

import re
from pathlib import Path

import pytest
from packages import from_conda
from sites import OneHost, TwoHosts

HERE = Path(__file__).parent
MIB = 1 << 20
ON_ONE_HOST = {"lab": "lab --loss 1%", "lab of four": "lab --hosts 4 --loss 1%", "run": "run"}
SITES = [*ON_ONE_HOST, "interfaces", "daemons", "tenants"]
WINDOWS = ["create", "allocate", "dynamic"]


def at(*quick):
    """Runs a test at every site, and in CI at these."""
    return pytest.mark.parametrize(
        "site", [pytest.param(name, marks=[pytest.mark.long] * (name not in quick))
                 for name in SITES], indirect=True)


@pytest.fixture
def site(request, machine, installed):
    name = request.param
    made = (OneHost(machine, ON_ONE_HOST[name]) if name in ON_ONE_HOST
            else TwoHosts(machine, installed, name))
    yield made
    assert not made.is_lossy or made.has_lost_packets()


class OpenMpi:
    """Its environment has UCX's programs and libfabric too."""

    def __init__(self):
        self.bin = from_conda("openmpi", "openmpi", "mpi4py", "ucx", "libfabric")
        self.mpirun = f"{self.bin}/mpirun --allow-run-as-root --oversubscribe --bind-to none"

    def on_one_host(self, ranks=2):
        return f"{self.mpirun} --mca osc ^sm -n {ranks}"

    def from_host(self, _address, remote_shell):
        return f"{self.mpirun} --prtemca plm_ssh_agent {remote_shell}"


class Mpich:
    """One build has both forms, and takes UCX unless it is told otherwise."""

    def __init__(self, variables=""):
        self.bin = from_conda("mpich", "mpich", "mpi4py")
        self.mpirun = f"env {variables} {self.bin}/mpirun"

    def on_one_host(self, ranks=2):
        return f"env MPIR_CVAR_NOLOCAL=1 {self.mpirun} -n {ranks}"

    def from_host(self, address, remote_shell):
        return f"{self.mpirun} -launcher ssh -launcher-exec {remote_shell} -localhost {address}"


MPIS = {"Open MPI": OpenMpi, "MPICH over UCX": Mpich,
        "MPICH over libfabric": lambda: Mpich("MPIR_CVAR_CH4_NETMOD=ofi")}


@pytest.fixture(params=MPIS)
def mpi(request):
    return MPIS[request.param]()


@at("lab", "tenants")
def test_ucx_puts_gets_atomics_and_tags(site):
    tools = OpenMpi().bin
    checks = f"{tools}/python {HERE}/ucx_checks.py {tools}/../lib/libucp.so.0"
    # Each end puts, gets and sends 5 MiB.
    output = site.pair(f"{checks} 0", f"{checks} 1", 30 * MIB)
    assert output.count(": right") == 6 and "WARN" not in output, output


@at("lab")
@pytest.mark.parametrize("test, size", [
    ("ucp_put_bw", 65536), ("ucp_get", 65536), ("ucp_fadd", 8),
    *(pytest.param(*case, marks=pytest.mark.long) for case in [
        ("ucp_put_lat", 8), ("ucp_cswap", 8), ("tag_bw", 65536), ("ucp_am_bw", 65536)])])
def test_ucx_perftest(site, test, size):
    """It checks no data, but fails if a request does."""
    perftest, count = f"{OpenMpi().bin}/ucx_perftest", 500
    output = site.pair(perftest,
                       f"{perftest} {site.server_address} -t {test} -s {size} -n {count} -w 10",
                       count * size, port=13337)
    assert re.search(rf"Final: +{count} ", output) and "ERROR" not in output, output


@at("lab")
@pytest.mark.parametrize("choice", ["-e msg", "-e rdm", "-e rdm -m tagged"])
def test_libfabric_picks_the_device(site, choice):
    """The package has no program, so Debian's runs on its library."""
    pingpong = f"env LD_LIBRARY_PATH={OpenMpi().bin}/../lib fi_pingpong {choice} -c -I 10 -S {MIB}"
    output = site.pair(pingpong, f"{pingpong} {site.server_address}", 20 * MIB, port=47592)
    assert len(re.findall(r"^1m +10 +=10 ", output, re.MULTILINE)) == 2, output


def check_mpi(output, parts, ranks=2):
    assert re.findall(r"(\w+): right on (\d+) ranks", output) == [
        (part, str(ranks)) for part in parts], output


@at("lab", "tenants")
def test_mpi_one_sided_calls(site, mpi):
    # In each window and kind of epoch, each rank puts 1 MiB and gets as much.
    output = site.mpi(mpi, f"{mpi.bin}/python {HERE}/mpi_checks.py {' '.join(WINDOWS)}", 36 * MIB)
    check_mpi(output, WINDOWS)


@at("lab")
def test_mpi_messages(site, mpi):
    """Their buffers come from a heap that grows and shrinks."""
    check_mpi(site.mpi(mpi, f"{mpi.bin}/python {HERE}/mpi_checks.py messages", 13 * MIB),
              ["messages"])


@pytest.mark.long
@pytest.mark.parametrize("site", ["lab of four"], indirect=True)
def test_mpi_on_four_ranks_without_threads(site, mpi):
    """As a C program has it. mpi4py asks for threads, which changes what the libraries choose."""
    parts = ["messages", *WINDOWS]
    output = site.whole(f"env MPI4PY_RC_THREADS=0 {mpi.on_one_host(4)} {mpi.bin}/python "
                        f"{HERE}/mpi_checks.py {' '.join(parts)}", 100 * MIB)
    check_mpi(output, parts, 4)


@pytest.mark.parametrize("site", ["lab"], indirect=True)
def test_a_bare_mpirun_of_open_mpi_uses_the_device_on_one_host(site):
    """Only its allocated windows are in shared memory."""
    mpi, parts = OpenMpi(), ["messages", *WINDOWS]
    output = site.whole(f"{mpi.mpirun} -n 2 {mpi.bin}/python {HERE}/mpi_checks.py "
                        f"{' '.join(parts)}", (13 + 24) * MIB)
    check_mpi(output, parts)
