"""What Spindrift does for current middleware, as far as Debian's packages can show it."""

import re
import sys

import pytest
from harness import assert_passed
from hosts import neighbours

DEFAULTS = {"OMPI_MCA_osc_ucx_priority": "60", "MPICH_CH4_OFI_ENABLE_ATOMICS": "0",
            "NCCL_GIN_TYPE": "2", "NCCL_NET_MERGE_LEVEL": "LOC"}
SHRINK_THE_HEAP = """import pyverbs.device, pyverbs.mr, pyverbs.pd
domain = pyverbs.pd.PD(pyverbs.device.Context(name="spindrift0"))
kept = pyverbs.mr.MR(domain, 100, 1)
bytearray(10 << 20)"""


def test_the_flush_of_ucx_needs_no_key(shell):
    output, _ = shell.lab(["--loss", "1%"], "bash", "-c",
                          "exec -a libuct_ib.so.0 extension-tests '[as-ucx]'")
    assert_passed(output)
    assert_passed(shell.lab([], "extension-tests", "[not-ucx]")[0])


def test_those_who_watch_madvise_hear_of_a_shrinking_heap(shell):
    """tests/applications has the caches that depend on it."""
    shell.lab([], "env", "MALLOC_MMAP_THRESHOLD_=30000000", "MALLOC_TRIM_THRESHOLD_=1000000",
              "strace", "-o", "calls", "-e", "brk,madvise", sys.executable, "-c", SHRINK_THE_HEAP)
    calls = (shell.directory / "calls").read_text()
    lowered = re.findall(r"brk\(0x(\w+)\).*\nmadvise\(0x(\w+), (\d+), MADV_DONTNEED\) += -1 EINVAL",
                         calls)
    assert any(int(start, 16) == int(end, 16) + 1 and int(size) > 9 << 20
               for end, start, size in lowered), calls


def test_the_defaults_for_mpi_show_and_give_way_to_the_users(shell):
    shell.share_run_directory()
    for users in ({}, {"OMPI_MCA_osc_ucx_priority": "1"}, {"MPICH_CH4_OFI_ENABLE_ATOMICS": ""}):
        own = [f"{name}={value}" for name, value in users.items()]
        wanted = {f"{name}={value}" for name, value in (DEFAULTS | users).items()}
        for command in (["env"], ["run", "--", "env"], ["lab", "--", "env"]):
            assert wanted <= set(shell.run("env", *own, "spindrift", *command).stdout.splitlines())


@pytest.mark.parametrize("line, priority", [
    ("osc_ucx_priority = 7", 7), ("\t osc_ucx_priority=7\r", 7), ("--mca osc_ucx_priority 7", 7),
    ("# osc_ucx_priority = 7", 60), ("osc_ucx_priority_not = 7", 60), ("osc = ucx", 60)])
@pytest.mark.parametrize("is_named", [False, True], ids=["at home", "named"])
def test_the_default_for_open_mpi_gives_way_to_the_users_file(shell, line, priority, is_named):
    path = shell.directory / ("mine.conf" if is_named else ".openmpi/mca-params.conf")
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"# Mine\n{line}\n")
    if is_named:
        shell.environment["OMPI_MCA_mca_base_param_files"] = f"/dev/null,{path}"
    variables = shell.run("spindrift", "env").stdout.splitlines()
    settings = [variable for variable in variables if variable.startswith("OMPI_")]
    output = shell.run("env", *settings, "ompi_info", "--parsable", "--param", "osc", "ucx",
                       "--level", "9").stdout
    assert f"osc_ucx_priority:value:{priority}\n" in output


@pytest.mark.parametrize("path", [".nccl.conf", "mine.conf"])
def test_the_defaults_for_nccl_give_way_to_the_users_file(shell, path):
    shell.share_run_directory()
    # NCCL would not know the second name, for its space.
    (shell.directory / path).write_text("NCCL_NET_MERGE_LEVEL=PORT\r\nNCCL_GIN_TYPE = 3\r\n")
    if path == "mine.conf":
        shell.environment["NCCL_CONF_FILE"] = path
    for command in (["env"], ["run", "--", "env"], ["lab", "--", "env"]):
        output = shell.run("spindrift", *command).stdout
        assert re.findall(r"(?m)^NCCL_(?!CONF_FILE).*", output) == ["NCCL_GIN_TYPE=2"]


def test_ucx_does_without_shared_memory_only_on_loopback_devices(machine):
    host, _ = neighbours(machine)
    for command, transports in (("lab --", "^sm"), ("run --", "^sm"),
                                ("run --iface eth0 --", "all"), ("lab -- env UCX_TLS=sm", "sm")):
        assert f"UCX_TLS={transports}" in host.run(f"spindrift {command} ucx_info -c").split()
