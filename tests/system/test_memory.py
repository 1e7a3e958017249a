"""Keys reach only what was registered, in any process and whatever the kernel refuses."""

import json
import re
import sys

import pytest
from harness import AS_NOBODY, MPI_TRANSPORTS, MPIRUN, assert_passed, assert_ranks_agree, total

ENGINES = pytest.mark.parametrize("engine", [[], ["--in-process"]], ids=["daemon", "in-process"])


@ENGINES
@pytest.mark.parametrize("refused", ["userfaultfd", "procmap-query", "userfaultfd,procmap-query"])
def test_pages_that_leave_are_caught_with_less_help_from_the_kernel(shell, engine, refused):
    shell.prefix = ["without", refused]
    left_out = "~[userfaultfd]" if "userfaultfd" in refused else ""
    output, _ = shell.lab(engine, "verbs-tests", f"[departure]{left_out},[memory]~[large]")
    assert_passed(output)


@pytest.mark.parametrize("kernel", [[], ["without", "procmap-query"]], ids=["query", "scan"])
def test_the_memory_descriptor_reaches_no_more_than_its_process(shell, root, kernel):
    shell.prefix = kernel
    output, stats = shell.lab([], *AS_NOBODY, "verbs-tests", "[departure]")
    assert_passed(output)
    assert list(stats["clients_opened"]) == ["descriptor"]


UNUSUAL = ["dropped-root", "dropped-root-later", "not-dumpable", "no-proc",
           "no-proc-and-dropped-root"]


@pytest.mark.parametrize("launcher", ["lab", "run"])
@pytest.mark.parametrize("case", [*UNUSUAL, "first-thread-ended"])
def test_an_unusual_process_is_served(shell, root, launcher, case):
    shell.share_run_directory()
    assert_passed(shell.run("spindrift", launcher, "--", "extension-tests", case).stdout)


@pytest.mark.parametrize("case", UNUSUAL)
def test_an_unusual_process_is_served_in_process(shell, root, case):
    # A socket whose path is too long for its address can only be reached through /proc.
    shell.environment["TMPDIR"] = "/tmp"
    output, stats = shell.lab(["--in-process", "--pcap", "lab.pcap"], "extension-tests", case)
    assert_passed(output)
    assert total(stats, "rx_write_requests") >= (2 if case == "dropped-root-later" else 1)
    assert (shell.directory / "lab.pcap").stat().st_size > total(stats, "tx_bytes") > 0


def test_roots_private_engine_serves_no_stranger(shell, root):
    shell.share_run_directory()
    held = shell.hold("run")
    variables = shell.run("spindrift", "env").stdout.splitlines()
    assert "Permission denied" in shell.run(*AS_NOBODY, "spindrift", "run", "--", "true",
                                            status=1).stderr
    shell.run(*AS_NOBODY, "env", *variables, "ibv_devinfo", status=1)
    shell.finish(held)


@ENGINES
def test_a_process_that_is_not_dumpable_is_served_by_an_engine_of_no_privilege(shell, root, engine):
    shell.prefix = AS_NOBODY
    assert_passed(shell.lab(engine, "extension-tests", "not-dumpable")[0])


@pytest.mark.parametrize("kernel", [[], ["without", "procmap-query"]], ids=["query", "probe"])
def test_registering_does_not_read_the_whole_map(shell, kernel):
    shell.prefix = kernel
    assert_passed(shell.lab([], "extension-tests", "many-mappings")[0])


@pytest.mark.parametrize("over, setting, refused", [
    ("ucx", "UCX_MEM_MMAP_HOOK_MODE=bistro", None),
    ("ucx", "UCX_MEM_MMAP_HOOK_MODE=bistro", "userfaultfd"),
    ("libfabric", "FI_MR_CACHE_MONITOR=memhooks", None),
    ("libfabric", "FI_MR_CACHE_MONITOR=memhooks", "userfaultfd"),
    ("libfabric", "FI_MR_CACHE_MONITOR=userfaultfd", None),
    ("libfabric", "FI_MR_CACHE_MONITOR=disabled", None)])
def test_registration_caches_work_over_memory_that_comes_and_goes(shell, over, setting, refused):
    shell.prefix = ["without", refused] if refused else []
    done = shell.run("spindrift", "lab", "--stats", "stats.json", "--", "env", setting,
                     "FI_LOG_LEVEL=info", *MPIRUN.split(), "-n", "2", *MPI_TRANSPORTS[over].split(),
                     "mpi-collectives", "churn")
    assert_ranks_agree(done.stdout, 2)
    stats = json.loads((shell.directory / "stats.json").read_text())
    assert total(stats, "rx_read_requests") + total(stats, "rx_write_requests") > 50
    if over == "libfabric" and "disabled" not in setting:
        assert re.search(r"MR cache stats: .*hits [1-9]", done.stderr)


def test_a_library_that_patches_the_allocators_calls_finds_libcs(shell):
    """Open MPI 5 does so, and would not hear of what free() unmaps if it patched the shim."""
    script = """from ctypes import CDLL, c_void_p, cast
for name in "mmap munmap mremap madvise brk mprotect".split():
    print(len({cast(CDLL(scope)[name], c_void_p).value for scope in (None, "libc.so.6")}))"""
    done = shell.run("spindrift", "run", "--", sys.executable, "-c", script)
    assert done.stdout.split() == ["1"] * 5 + ["2"]
