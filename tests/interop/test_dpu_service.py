"""The agent's installed unit, under a systemd in the guest that knows no other service."""

import pytest
from dpu.guest import FUNCTION
from dpu.rig import PEER
from harness import await_server, eventually

AGENT = f"spindrift-agent@{FUNCTION}.service"
RPING = f"rping -V -C 20 -a {PEER}"
UNITS = {
    "sysinit.target": "[Unit]",
    "basic.target": "[Unit]",
    f"{AGENT}.d/options.conf": """[Service]
        Environment="OPTIONS=--user user"
        StandardOutput=append:/run/log""",
    "trial.service": """[Unit]
        SuccessAction=exit-force
        FailureAction=exit-force
        [Service]
        Type=oneshot
        ExecStart=/bin/sh /run/trial
        StandardOutput=append:/run/log""",
}
TRIAL = f"""set -e
    systemctl start {AGENT}
    grep ^Seccomp: /proc/$(systemctl show --value -p MainPID {AGENT})/status
    setpriv --reuid=user spindrift run -- {RPING} -c -v
    setpriv --reuid=user spindrift doctor
    systemctl stop {AGENT}
    systemctl show -p Result -p NRestarts {AGENT}"""


@pytest.mark.long
def test_the_agent_takes_its_function_and_serves_from_within_its_sandbox(card, installed):
    guest, directory = card.blue, card.shell.directory / "systemd"
    for name, text in UNITS.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    (directory / "trial").write_text(TRIAL)
    (directory / "boot").write_text(f"""set -e
        mount --bind {installed.parent} /usr/local
        for each in /run /var/tmp; do mount -t tmpfs tmpfs $each; done
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        cp -r {directory} /run/units
        cp {directory}/trial /run
        cp /usr/local/lib/systemd/system/spindrift-agent@.service /run/units
        echo {FUNCTION} >/sys/bus/pci/drivers/vfio-pci/unbind
        echo >/sys/bus/pci/devices/{FUNCTION}/driver_override
        env container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \\
          unshare --pid --fork --mount-proc /lib/systemd/systemd --unit=trial.service \\
          --log-target=console || :
        cat /run/log""")
    server, log = card.peer.watch(f"{card.peer.launcher} {RPING} -s")
    await_server(server, card.rig.peer_listens, log)
    guest.signal_agent("TERM")
    eventually(guest.agent.has_ended)
    try:
        output = guest.root.run(f"unshare --mount sh {directory}/boot")
    finally:
        guest.replace_agent()
    assert "Seccomp:\t2" in output and output.count("ping data") == 20, output
    assert "\nResult=success" in output and "\nNRestarts=0" in output, output
