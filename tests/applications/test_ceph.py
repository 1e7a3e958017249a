"""A Ceph cluster of a monitor and two OSDs in memory, with the async+rdma messenger."""

import json
import random
import uuid

import pytest

pytestmark = pytest.mark.long

# Each of Ceph's own RDMA settings is left at its default, unless a case names it.
CONFIGURATION = """[global]
ms_type = async+rdma
fsid = {fsid}
mon_host = v2:127.0.0.1:3300
public_addr = 127.0.0.1
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
osd_objectstore = memstore
osd_crush_chooseleaf_type = 0
osd_pool_default_size = 2
run_dir = {directory}
crash_dir = {directory}
mon_data = {directory}/$name
osd_data = {directory}/$name
log_file = {directory}/$name.log
mon_cluster_log_file = {directory}/cluster.log
"""
SIZES = [1, 4095, 128 << 10, (1 << 20) + 1, 4 << 20, 32 << 20]
CASES = {
    # Ceph exchanges addresses over TCP, and its daemons fork after they have used a device.
    "defaults": ("", ""),
    "two devices": ("[osd.1]\nms_async_rdma_device_name = spindrift1\n", ""),
    # Ceph needs both settings for rdma_cm. Before it forks it closes a context that is
    # librdmacm's, and the child then uses that, so the daemons stay in the foreground.
    "rdma_cm": ("ms_async_rdma_cm = true\nms_async_rdma_type = iwarp\n", "--foreground &"),
}


def script(how_to_start):
    return f"""
        ceph-mon --id a --mkfs
        ceph-mon --id a {how_to_start}
        for osd in 0 1; do
          uuid=$(uuidgen)
          ceph osd new $uuid $osd
          mkdir osd.$osd
          ceph-osd --id $osd --osd-uuid $uuid --mkfs --no-mon-config
          ceph-osd --id $osd {how_to_start}
        done
        until ceph osd stat | grep -q ' 2 up'; do sleep 0.1; done
        ceph osd pool create pool 8
        for name in $(ls written); do rados --pool pool put $name written/$name; done
        for name in $(ls written); do rados --pool pool get $name read/$name; done
        ceph osd dump --format json >osds.json"""


@pytest.mark.parametrize("case", CASES)
def test_objects_are_replicated_and_read_back(shell, machine, case):
    settings, how_to_start = CASES[case]
    directory = shell.directory
    (directory / "ceph.conf").write_text(
        CONFIGURATION.format(fsid=uuid.uuid4(), directory=directory) + settings)
    shell.environment["CEPH_CONF"] = str(directory / "ceph.conf")
    for folder in ("written", "read"):
        (directory / folder).mkdir()
    objects = {str(size): random.Random(size).randbytes(size) for size in SIZES}
    for name, data in objects.items():
        (directory / "written" / name).write_bytes(data)

    # Ceph's TCP ports are fixed, so it gets a network of its own. Its daemons would outlive the
    # lab's command, but they end with their namespace of processes.
    shell.prefix = [*machine.namespace().prefix, "unshare", "--pid", "--kill-child", "--mount-proc"]
    # Each byte goes to an OSD, from there to the other, and back to the client.
    _, stats = shell.lab(["--loss", "1%", "--require-traffic", 3 * sum(SIZES)],
                         "sh", "-ec", script(how_to_start))

    assert [name for name, data in objects.items()
            if (directory / "read" / name).read_bytes() != data] == []
    osds = json.loads((directory / "osds.json").read_text())["osds"]
    assert [osd["up"] for osd in osds] == [1, 1]
    assert stats["fabric"]["lost"] > 0
    assert (stats["devices"][1]["counters"]["rx_bytes"] > 0) == (case == "two devices")
