"""A real engine that gets no more memory. tests/sim/shortage_test.cpp fails each allocation."""

import os
import shlex
import sys
import time
from pathlib import Path

from harness import eventually
from hosts import address, neighbours

# Connects queue pairs to themselves. At a line of input each writes a block, and at another the
# completions are awaited. Their requests alone need more than a heap has to spare.
WRITES = """
import os, sys
from pyverbs import addr, cq, device, mr, pd, qp, wr
COUNT, SIZE, ACCESS, WRITE = 1000, 8192, 3, 0
context = device.Context(name="spindrift0")
domain, queue = pd.PD(context), cq.CQ(context, COUNT)
source, target = (mr.MR(domain, COUNT * SIZE, ACCESS) for _ in range(2))
data = os.urandom(COUNT * SIZE)
source.write(data, len(data))
pairs = [qp.QP(domain, qp.QPInitAttr(qp_type=2, scq=queue, rcq=queue)) for _ in range(COUNT)]
for pair in pairs:
    to = qp.QPAttr()
    to.ah_attr = addr.AHAttr(is_global=1, gr=addr.GlobalRoute(dgid=context.query_gid(1, 0)))
    to.dest_qp_num, to.qp_access_flags, to.timeout, to.retry_cnt = pair.qp_num, ACCESS, 18, 7
    pair.to_rts(to)
print("connected", flush=True)
input()
for index, pair in enumerate(pairs):
    block = wr.SGE(source.buf + index * SIZE, SIZE, source.lkey)
    request = wr.SendWR(opcode=WRITE, num_sge=1, sg=[block])
    request.set_wr_rdma(target.rkey, target.buf + index * SIZE)
    pair.post_send(request)
print("posted", flush=True)
input()
statuses = []
while len(statuses) < COUNT:
    statuses += [completion.status for completion in queue.poll(COUNT)[1]]
print(set(map(int, statuses)), target.read(len(data), 0) == data)
"""


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_a_daemon_outlives_a_want_of_memory_and_then_serves(machine):
    server, client = neighbours(machine)
    with server.daemon() as daemon, client.daemon():
        options = f"-V -C 20 -S 60000 -a {address(4, 1, 1)}"
        listener = server.start(f"{server.launcher} rping -s {options}")
        eventually(server.has_cm_listener)
        writer = server.start(f"{server.launcher} {sys.executable} -c {shlex.quote(WRITES)}")
        assert writer.stdout.readline() == "connected\n", writer.stderr.read()

        server.run(f"prlimit --pid {daemon.pid} --data=4096:")
        print(file=writer.stdin, flush=True)
        assert writer.stdout.readline() == "posted\n", writer.stderr.read()
        began, used = time.monotonic(), cpu_seconds(daemon.pid)
        server.run(f"ip address add {address(4, 2, 1)}/24 dev eth0")
        caller = client.start(f"{client.launcher} rping -c -v {options}")
        # The seventh comes after more than a second.
        eventually(lambda: client.stat()["cm"].get("resent", 0) >= 7 or caller.poll() is not None)
        assert daemon.process.poll() is None, daemon.log()
        assert cpu_seconds(daemon.pid) - used < (time.monotonic() - began) / 2

        server.run(f"prlimit --pid {daemon.pid} --data=unlimited:")
        print(file=writer.stdin, flush=True)
        assert machine.shell.finish(writer).stdout == "{0} True\n"
        assert machine.shell.finish(caller).stdout.count("ping data") == 20
        machine.shell.finish(listener)
        assert server.gid_index(address(4, 2, 1)) > 0
        assert server.counter("allocation_failures") > 0 == client.counter("allocation_failures")
