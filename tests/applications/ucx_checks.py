"""Run twice in one directory, as `ucx_checks.py LIBRARY 0` and `1`. Each moves checked data to and
from the other through UCP, whose structures start with a mask of the fields that are set.
"""

import os
import random
import struct
import sys
from ctypes import CDLL, addressof, byref, c_int64, c_uint64, create_string_buffer, string_at
from pathlib import Path

UCP, OWN = CDLL(sys.argv[1]), int(sys.argv[2])
PEER = 1 - OWN
SIZES = (8, 1000, 70000, 1 << 20, 4 << 20)
TURNS = 100
# These are offsets in each end's memory.
ROUND, WIDE, NARROW, DATA = 0, 8, 16, 64
IN_PROGRESS = 1
ADD, SWAP, COMPARE_AND_SWAP = range(3)


def pattern(size, *seed):
    return random.Random(repr((size, seed))).randbytes(size)


def expect(what, found, wanted):
    if found != wanted:
        sys.exit(f"end {OWN}: {what} is wrong: {found!r:.80}, not {wanted!r:.80}")


def fields(*words):
    return (c_uint64 * 32)(*words)


def call(name, *arguments):
    """Returns a request or a status, whichever the function gives."""
    function = getattr(UCP, f"ucp_{name}")
    if name.endswith("_nbx"):
        function.restype = c_int64
    result = function(*(c_uint64(each) if isinstance(each, int) else each for each in arguments))
    return result if name.endswith("_nbx") else struct.unpack("b", bytes([result & 0xff]))[0]


def results(count, name, *arguments):
    """Calls a function whose last arguments point to its results."""
    made = [c_uint64() for _ in range(count)]
    expect(name, call(name, *arguments, *map(byref, made)), 0)
    return [each.value for each in made]


class End:
    def __init__(self):
        tags_rma_and_atomics = 0xf
        [context] = results(1, "init_version", 1, 13, fields(1, tags_rma_and_atomics), None)
        [self.worker] = results(1, "worker_create", context, fields())
        self.memory = create_string_buffer(DATA + max(SIZES))
        [region] = results(1, "mem_map", context,
                           fields(3, addressof(self.memory), len(self.memory)))
        address = self.swap("address", string_at(*results(2, "worker_get_address", self.worker)))
        [self.ep] = results(1, "ep_create", self.worker, fields(1, addressof(address)))
        key = self.swap("key", string_at(*results(2, "rkey_pack", context, region)))
        [self.key] = results(1, "ep_rkey_unpack", self.ep, key)
        self.base = int(self.swap("base", b"%d" % addressof(self.memory)).value)

    def until(self, condition):
        while not condition():
            call("worker_progress", self.worker)

    def swap(self, name, own):
        """Gives the peer something through a file, and returns what the peer gave."""
        Path(f"draft{OWN}").write_bytes(own)
        os.rename(f"draft{OWN}", f"{name}{OWN}")
        self.until(Path(f"{name}{PEER}").exists)
        return create_string_buffer(Path(f"{name}{PEER}").read_bytes())

    def wait(self, request):
        if request > 0:
            self.until(lambda: call("request_check_status", request) != IN_PROGRESS)
            status = call("request_check_status", request)
            call("request_free", request)
            request = status
        expect("a request's status", request, 0)

    def flush(self):
        self.wait(call("worker_flush_nbx", self.worker, fields()))

    def put(self, data, offset):
        return call("put_nbx", self.ep, data, len(data), self.base + offset, self.key, fields())

    def atomic(self, operation, offset, width, operand, replacement=0):
        """Returns the word as it was."""
        datatype_and_reply, contiguous = 0x28, width << 3
        given, reply = c_uint64(operand), c_uint64(replacement)
        self.wait(call("atomic_op_nbx", self.ep, operation, byref(given), 1, self.base + offset,
                       self.key,
                       fields(datatype_and_reply, 0, 0, contiguous, 0, addressof(reply))))
        return reply.value


def put_and_get(end):
    """Only the fence keeps the round's number, which an atomic stores, behind its data."""
    for number, size in enumerate(SIZES, 1):
        sent, fetched = pattern(size, OWN), create_string_buffer(size)
        request = end.put(sent, DATA)
        expect("worker_fence", call("worker_fence", end.worker), 0)
        expect("the last round", end.atomic(SWAP, ROUND, 8, number), number - 1)
        end.wait(request)
        end.until(lambda: c_uint64.from_buffer(end.memory, ROUND).value == number)
        expect("put", end.memory[DATA:DATA + size], pattern(size, PEER))
        end.wait(call("get_nbx", end.ep, fetched, size, end.base + DATA, end.key, fields()))
        expect("get", fetched.raw, sent)
        end.swap(f"checked{number}-", b"")


def atomics(end):
    for offset, width in ((WIDE, 8), (NARROW, 4)):
        for turn in range(TURNS):
            expect("add", end.atomic(ADD, offset, width, 3), 3 * turn)
        total = 3 * TURNS
        expect("a failing compare", end.atomic(COMPARE_AND_SWAP, offset, width, 1, 5), total)
        expect("compare", end.atomic(COMPARE_AND_SWAP, offset, width, total, 7), total)
        expect("swap", end.atomic(SWAP, offset, width, 0), 7)


def tags(end):
    for size in SIZES:
        sent, arrived = pattern(size, OWN, "tag"), create_string_buffer(size)
        receive = call("tag_recv_nbx", end.worker, arrived, size, size, 2**64 - 1, fields())
        end.wait(call("tag_send_nbx", end.ep, sent, size, size, fields()))
        end.wait(receive)
        expect("tag", arrived.raw, pattern(size, PEER, "tag"))


def main():
    end = End()
    for part in (put_and_get, atomics, tags):
        part(end)
        print(f"{part.__name__}: right")
    end.flush()
    end.swap("done", b"")


main()
