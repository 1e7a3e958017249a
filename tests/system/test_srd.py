"""SRD, through its own header and as programs for EFA use it."""

import re

import pytest
from harness import HARSH, ROOT, assert_passed, total
from hosts import address, exchange, neighbours

LOSSY = ["--loss", "2%", "--jitter", "50us"]
SRD = ["-F", "-c", "SRD", "-s", "4096", "-n", "1000"]


@pytest.mark.parametrize("fabric", [[], LOSSY, ["--in-process", *LOSSY]],
                         ids=["perfect", "lossy", "in-process"])
@pytest.mark.parametrize("program", ["ib_send_bw", "ib_send_lat", "ib_read_bw"])
def test_stock_perftest(shell, fabric, program):
    output, stats = shell.lab(["--efa", *fabric], "pair", program, *SRD)
    assert re.search(r"^ 4096\s+1000\s", output, re.MULTILINE), output
    assert total(stats, f"rx_{program.split('_')[1]}_requests") >= 1000
    assert total(stats, "srd_sent") >= 1000
    assert total(stats, "rc_sent") == total(stats, "spray_early") == 0
    assert (stats["fabric"]["lost"] > 0) == bool(fabric)


@pytest.mark.parametrize("fabric", [[], HARSH, ["--in-process", "--efa"]],
                         ids=["perfect", "harsh", "in-process"])
def test_the_extension(shell, fabric):
    left_out = ["~[apart]~[.]"] * ("--in-process" in fabric)
    assert_passed(shell.lab(fabric, "extension-tests", *left_out)[0])


def test_the_example_builds_against_an_installation(shell, installed):
    [package] = installed.parent.glob("**/spindrift.pc")
    shell.environment["PKG_CONFIG_PATH"] = str(package.parent)
    flags = shell.run("pkg-config", "--cflags", "--libs", "spindrift").stdout.split()
    shell.run("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", ROOT / "doc/examples/srd.c", *flags)
    output, _ = shell.lab(["--hosts", "4", "--loss", "2%"], "./a.out")
    assert len(set(re.findall(r"a block for spindrift\d", output))) == 3
    refused = shell.run("spindrift", "lab", "--transport", "plain", "--", "./a.out", status=1)
    assert "create: Operation not supported" in refused.stderr


def test_devices_answer_as_efa_only_when_asked(shell):
    shell.share_run_directory()

    def part_id(*launcher):
        output = shell.run("spindrift", *launcher, "--", "ibv_devinfo").stdout
        return int(re.search(r"vendor_part_id:\s+(\d+)", output)[1])

    assert part_id("run") == part_id("lab") == 1
    assert part_id("run", "--efa") == part_id("lab", "--efa") == 0xEFA0
    assert part_id("lab", "--efa", "--", "spindrift", "run") == 0xEFA0
    assert part_id("lab", "--efa", "--", "spindrift", "lab") == 1
    assert "spindrift-efa" in shell.run("spindrift", "env", "--efa").stdout
    without = shell.run("spindrift", "lab", "--", "pair", "ib_send_bw", *SRD, status=1)
    assert "Unable to create QP" in without.stderr


def test_libfabric_still_takes_its_verbs_provider(shell):
    output, _ = shell.lab(["--efa"], "fi_info", "-t", "FI_EP_RDM")
    assert "verbs;ofi_rxm" in output and "provider: efa" not in output


def test_between_daemons_of_several_cores_over_ipv6(machine):
    server, client = neighbours(machine)
    server.launcher = client.launcher = "spindrift run --efa --"
    ends = address(6, 1, 1), address(6, 1, 2)
    with server.daemon("--iface eth0 --cores 2"), client.daemon():
        exchange(server, client, "ib_read_bw -c SRD -s 65536 -n 200 -q 2 --ipv6", ends)
        assert server.counter("srd_sent") == 2 * 200 * 64
