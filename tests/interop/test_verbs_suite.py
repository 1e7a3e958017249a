"""The project's verbs tests on Soft-RoCE, against what doc/soft-roce.md says of them."""

import re

import pytest
from harness import ROOT, TIMEOUT, assert_passed, cases
from hosts import address

DIFFERENT = re.findall(r'^\| "([^"]+)" \|', (ROOT / "doc/soft-roce.md").read_text(), re.MULTILINE)
CASES = [pytest.param(*case.values, id=case.id,
                      marks=() if "[transfer]" in case.values[1] else pytest.mark.long)
         for case in cases("verbs") if not re.search("unpinned|large", case.values[1])]


@pytest.fixture(scope="module")
def suite(world):
    own = address(4, 1, 2)
    return ["env", f"SPINDRIFT_TEST_GID_INDEX={world.rxe.gid_index(own)}",
            f"SPINDRIFT_TEST_ADDRESS={own}", "verbs-tests", "--abort"]


@pytest.mark.parametrize("name, tags", CASES)
def test_case(world, suite, name, tags):
    differs = name.replace(r"\,", ",") in DIFFERENT
    # Some wait for an event that never comes.
    limit = ["timeout", "--signal=INT", "10"] if differs else []
    process = world.rxe.shell.start(*world.rxe.prefix, *limit, *suite, name)
    output, _ = process.communicate(timeout=TIMEOUT)
    if differs:
        assert "FAILED" in output
    else:
        assert_passed(output)


def test_each_listed_case_exists():
    assert DIFFERENT and set(DIFFERENT) <= {case.id for case in CASES}
