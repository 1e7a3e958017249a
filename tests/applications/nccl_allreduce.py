"""PyTorch's collectives over NCCL, with checked results, on two ranks that may share a GPU."""

import datetime
import os
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing

RANKS = 2
# NCCL changes its protocol with the size. The small ones poll flags among the data.
ROUNDS_BY_COUNT = {1: 50, 1001: 50, 65537: 50, 1 << 20: 20, 1 << 24: 10}


def data(rank, turn, count):
    generator = torch.Generator("cuda").manual_seed(turn * RANKS + rank)
    return torch.randint(1 << 24, (count,), dtype=torch.int32, device="cuda", generator=generator)


def take_part(rank, meeting):
    os.environ["NCCL_HOSTID"] = f"host{rank}"  # Ranks of one host would not use the network.
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl", f"file://{meeting}/ranks", datetime.timedelta(seconds=30),
                            RANKS, rank)
    wrong = 0
    for count, rounds in ROUNDS_BY_COUNT.items():
        seconds = 0
        for turn in range(rounds + 1):
            ours = data(rank, turn, count)
            torch.cuda.synchronize()
            start = time.perf_counter()
            dist.all_reduce(ours)
            torch.cuda.synchronize()
            seconds += (time.perf_counter() - start) * (turn > 0)  # The first one connects.
            wrong += int((ours != sum(data(each, turn, count) for each in range(RANKS))).sum())
        # Sends that are grouped share a request for room, which has a flag for each.
        parts = [torch.empty(count, dtype=torch.int32, device="cuda") for _ in range(RANKS)]
        dist.all_to_all(parts, [data(rank, to, count) for to in range(RANKS)])
        wrong += sum(int((part != data(each, rank, count)).sum())
                     for each, part in enumerate(parts))
        if rank == 0:
            print(f"{4 * count:>9} B {1000 * seconds / rounds:8.2f} ms", flush=True)
    dist.destroy_process_group()
    assert wrong == 0, f"{wrong} elements are wrong"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.spawn(take_part, (directory,), RANKS)
