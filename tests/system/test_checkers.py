"""Programs under Valgrind and AddressSanitizer hear of their own faults, and of none of ours."""

import pytest
from harness import ROOT, assert_passed

VALGRIND = "valgrind --quiet --error-exitcode=9"
OWN_DEFAULTS = 'const char *__asan_default_options(void) { return "detect_leaks=0"; }'


def test_valgrind_has_no_complaint(shell):
    """rping compares what has arrived in memory from malloc."""
    done = shell.run("spindrift", "lab", "--", "sh", "-ec", f"""
        rping -s -V -C 3 &
        until spindrift stat --json | jq -e '.cm.listeners > 0'; do sleep 0.01; done
        {VALGRIND} rping -c -V -C 3 -a 127.0.0.1""")
    assert "==" not in done.stderr and "WARNING" not in done.stderr


@pytest.mark.long
def test_valgrind_has_no_complaint_about_any_kind_of_object(shell):
    assert_passed(shell.lab([], *VALGRIND.split(), "verbs-tests",
                            "[objects],[shared],[extended],[events]")[0])


@pytest.mark.parametrize("variable, source", [
    ([], ""), (["ASAN_OPTIONS=detect_leaks=0"], ""), ([], OWN_DEFAULTS)],
    ids=["plain", "own variable", "own defaults"])
def test_address_sanitizer_starts_and_finds_a_fault(shell, variable, source):
    (shell.directory / "fault.c").write_text(f"""#include <stdlib.h>
        {source}
        __attribute__((destructor)) void fault(void) {{ char *p = malloc(1); free(p); *p = 0; }}""")
    shell.run("cc", "-fsanitize=address", "-w", f"-I{ROOT}/drivers/provider/verbs",
              ROOT / "doc/examples/srd.c", "fault.c", "-libverbs")
    done = shell.run("env", *variable, "spindrift", "lab", "--require-traffic", "1", "--",
                     "setarch", "-R", "./a.out", status=1)
    assert "heap-use-after-free" in done.stderr and "spindrift:" not in done.stderr


def test_the_users_own_options_stay(shell):
    output = shell.run("env", "ASAN_OPTIONS=detect_leaks=0", "spindrift", "lab", "--", "printenv",
                       "ASAN_OPTIONS").stdout
    assert output == "detect_leaks=0\n"
