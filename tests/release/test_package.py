"""The two ways to install: the Debian package, and a prefix."""

import os
import shutil

import pytest
from harness import ROOT
from roots import OWN_SUITE, SLOW, Root

PINGPONG = ["spindrift", "lab", "--loss", "1%", "--", "bash", "/pair", "ibv_rc_pingpong", "-g", "0",
            "-c", "-n", "200"]

# Run by systemd in the fresh root, which has no network but the one that this makes.
SERVICE_TRIAL = """
trap 'journalctl --boot --unit spindrift' ERR
set -ex
ip link add eth0 type veth peer name eth1
ip address add 198.18.1.1/24 dev eth0
ip link set eth0 up
ip link set eth1 up
printf 'version = 1\\n[[device]]\\ninterface = "eth0"' >/etc/spindrift/spindrift.toml
until ip link show eth0 | grep 'state UP'; do :; done
systemctl start spindrift
for user in 0 65534; do
  setpriv --reuid=$user spindrift run -- bash /pair ibv_rc_pingpong -g 0 -c -e -n 200
done
spindrift doctor
ip address add 192.0.2.77 dev eth0
printf '\\n[[tenant]]\\nname = "blue"\\naddresses = ["192.0.2.77"]\\nuser = 65534' \\
  >>/etc/spindrift/spindrift.toml
systemctl reload spindrift
SPINDRIFT_RUN_DIR=/run/spindrift/tenants/blue setpriv --reuid=65534 spindrift run -- ibv_devinfo
spindrift capture --duration 10ms >/dev/null
grep ^Seccomp: /proc/$(systemctl show --value -p MainPID spindrift)/status
systemctl stop spindrift
systemctl show -p Result -p NRestarts spindrift
"""


def boot(shell, tree, script):
    """Starts the root's systemd in a container, and returns what the script has printed there."""
    (tree / "trial").write_text(f"exec >/trial.log 2>&1\n{script}")
    (tree / "etc/systemd/system/trial.service").write_text(
        "[Unit]\nSuccessAction=poweroff\nFailureAction=poweroff\n"
        "[Service]\nType=oneshot\nExecStart=/bin/bash /trial\n")
    shell.run("systemd-nspawn", "--boot", "--private-network", "--register=no", "--keep-unit",
              "--link-journal=no", "--console=pipe", "--capability=CAP_IPC_LOCK",
              "--bind-ro=/sys/module", f"--directory={tree}", "systemd.unit=trial.service")
    return (tree / "trial.log").read_text()


@pytest.fixture
def online(shell):
    """With the caller's own proxies, and without the build under test."""
    shell.environment = dict(os.environ)
    return shell


def test_the_package_runs_in_a_fresh_root_and_purges_cleanly(online, root):
    shell = online
    package = ROOT / shell.run(ROOT / "tools/package", timeout=SLOW).stdout.strip()
    # The package is built against this host's libraries.
    fresh = Root(shell, OWN_SUITE, "systemd", "man-db")
    tree, inside = fresh.tree, fresh.run
    shutil.copy(package, tree / "spindrift.deb")
    shutil.copy(ROOT / "tools/pair", tree)

    def traces():
        # man keeps a formatted copy of the page that systemd-analyze has asked it for.
        return inside("find", "/", "-xdev", "-iname", "*spindrift*",
                      "!", "-path", "/var/cache/man/*").stdout.split()

    inside("apt-get", "update")
    inside("apt-get", "install", "--yes", "--no-install-recommends", "/spindrift.deb",
           "ibverbs-utils", "iproute2")
    assert "200 iters" in inside("sh", "-ec", 'ip link set lo up; "$@"', "sh", "setpriv",
                                 "--reuid=65534", *PINGPONG, isolation=["--net"]).stdout
    assert "librte-net-ena" in inside("apt-get", "install", "--simulate", "--fix-policy").stdout
    assert inside("systemd-analyze", "verify", "spindrift.service").stderr == ""
    assert any("multi-user.target.wants" in path for path in traces())
    trial = boot(shell, tree, SERVICE_TRIAL)
    assert trial.count("200 iters") >= 2 and "Seccomp:\t2" in trial, trial
    assert "hca_id:\tblue" in trial, trial
    assert "\nResult=success" in trial and "\nNRestarts=0" in trial, trial
    assert "Warning" not in trial, "libibverbs wants its directory, even if it is empty"
    inside("apt-get", "purge", "--yes", "spindrift")
    assert traces() == ["/spindrift.deb"]


def test_a_clone_installed_under_a_prefix_outlives_its_checkout(online):
    shell, prefix = online, online.directory / "some/prefix"
    shell.run("git", "clone", ROOT.as_uri(), "checkout")
    shell.run("meson", "setup", "checkout/build", "checkout", f"--prefix={prefix}")
    shell.run("meson", "install", "-C", "checkout/build", timeout=SLOW)
    shutil.rmtree(shell.directory / "checkout")
    command = [prefix / "bin/spindrift", *PINGPONG[1:]]
    command[command.index("/pair")] = ROOT / "tools/pair"
    assert "200 iters" in shell.run(*command).stdout
    shell.run("systemd-analyze", "verify", "--man=no",
              prefix / "lib/systemd/system/spindrift.service")
