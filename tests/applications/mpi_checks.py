"""Run by each rank of an MPI job. It moves checked data, by the calls that its arguments name.

Each rank works on the next one's window, so every access is remote.
"""

import random
import sys
from array import array
from contextlib import contextmanager

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS
BLOCK = 1 << 20
SIZES = (1, 8, 1000, 70000, BLOCK)
# Both widths are tried, since verbs have only atomics of eight bytes.
NUMBERS = (("q", MPI.INT64_T), ("i", MPI.INT32_T))
SUMMED = 4096
TURNS = 10


def pattern(size, *seed):
    return random.Random(repr((size, seed))).randbytes(size)


def expect(what, found, wanted):
    if found != wanted:
        print(f"rank {RANK}: {what} is wrong: {found!r:.80}, not {wanted!r:.80}", flush=True)
        WORLD.Abort(1)


def messages():
    for size in (*SIZES, 4 * BLOCK):
        arrived = bytearray(size)
        WORLD.Sendrecv(pattern(size, RANK), NEXT, recvbuf=arrived, source=PREVIOUS)
        expect("Sendrecv", arrived, pattern(size, PREVIOUS))
    arrived = bytearray(RANKS * BLOCK)
    WORLD.Alltoall(b"".join(pattern(BLOCK, RANK, to) for to in range(RANKS)), arrived)
    expect("Alltoall", arrived, b"".join(pattern(BLOCK, by, RANK) for by in range(RANKS)))
    count = BLOCK // 8
    sums = array("q", range(RANK, RANK + count))
    WORLD.Allreduce(MPI.IN_PLACE, sums)
    least = sum(range(RANKS))
    expect("Allreduce", sums, array("q", range(least, least + RANKS * count, RANKS)))


class Window:
    """`bases` has the displacement at which each rank's memory begins."""

    def __init__(self, kind):
        self.kind = kind
        self.bases = [0] * RANKS
        self.memory = memoryview(bytearray(BLOCK))
        if kind == "create":
            self.win = MPI.Win.Create(self.memory, comm=WORLD)
        elif kind == "allocate":
            self.win = MPI.Win.Allocate(BLOCK, comm=WORLD)
            self.memory = memoryview(self.win.tomemory())
        else:
            self.win = MPI.Win.Create_dynamic(comm=WORLD)
            self.win.Attach(self.memory)
            self.bases = WORLD.allgather(MPI.Get_address(self.memory))

    def free(self):
        WORLD.Barrier()
        if self.kind == "dynamic":
            self.win.Detach(self.memory)
        self.win.Free()

    @contextmanager
    def own(self):
        """Lets this rank use its own memory, between two rounds of the others' accesses."""
        WORLD.Barrier()
        self.win.Lock(RANK)
        yield self.memory
        self.win.Unlock(RANK)
        WORLD.Barrier()

    @contextmanager
    def fence(self, _target):
        self.win.Fence()
        yield
        self.win.Fence(MPI.MODE_NOSUCCEED)

    @contextmanager
    def lock(self, target):
        self.win.Lock(target, MPI.LOCK_SHARED)
        yield
        self.win.Unlock(target)

    @contextmanager
    def pscw(self, _target):
        everyone = WORLD.Get_group()
        self.win.Post(everyone)
        self.win.Start(everyone)
        yield
        self.win.Complete()
        self.win.Wait()
        everyone.Free()


def put_and_get(window, epoch):
    base = window.bases[NEXT]
    for size in SIZES:
        sent, fetched = pattern(size, RANK, epoch.__name__), bytearray(size)
        with epoch(NEXT):
            window.win.Put(sent, NEXT, (base, size, MPI.BYTE))
        with window.own() as memory:
            expect("Put", bytes(memory[:size]), pattern(size, PREVIOUS, epoch.__name__))
            memory[:size] = pattern(size, RANK)
        with epoch(NEXT):
            window.win.Get(fetched, NEXT, (base, size, MPI.BYTE))
        expect("Get", fetched, pattern(size, NEXT))
        WORLD.Barrier()


def accumulate(window, epoch, code, datatype):
    addends = array(code, range(SUMMED))
    with window.own() as memory:
        memory.cast(code)[:SUMMED] = addends
    with epoch(NEXT):
        for _ in range(2):
            window.win.Accumulate([addends, datatype], NEXT, (window.bases[NEXT], SUMMED, datatype))
    with window.own() as memory:
        expect("Accumulate", list(memory.cast(code)[:SUMMED]), [3 * each for each in addends])


def contend(window, epoch, code, datatype):
    """All ranks draw tickets from one counter, and then race to claim one word."""
    with window.own() as memory:
        memory.cast(code)[0] = 0
    one, tickets = array(code, [1]), [array(code, [-1]) for _ in range(TURNS)]
    with epoch(0):
        for ticket in tickets:
            window.win.Fetch_and_op([one, datatype], [ticket, datatype], 0, window.bases[0])
    drawn = WORLD.allreduce([ticket[0] for ticket in tickets])
    free = RANKS * TURNS
    expect("Fetch_and_op", sorted(drawn), list(range(free)))

    claim, unclaimed, found = (array(code, [value]) for value in (RANK, free, -1))
    with epoch(0):
        window.win.Compare_and_swap([claim, datatype], [unclaimed, datatype], [found, datatype], 0,
                                    window.bases[0])
    with window.own() as memory:
        word = memory.cast(code)[0]
    winner = WORLD.bcast(word)
    expect("Compare_and_swap", WORLD.allgather(found[0]),
           [free if rank == winner else winner for rank in range(RANKS)])


def one_sided(kind):
    window = Window(kind)
    for epoch in (window.fence, window.lock, window.pscw):
        put_and_get(window, epoch)
        for number in NUMBERS:
            accumulate(window, epoch, *number)
            contend(window, epoch, *number)
    window.free()


for part in sys.argv[1:]:
    if part == "messages":
        messages()
    else:
        one_sided(part)
    if WORLD.reduce(1) == RANKS:
        print(f"{part}: right on {RANKS} ranks", flush=True)
