"""Runs a test's function on several ranks, which talk over the loopback interface."""

import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

RANK_COUNTS = [1, 2, 3, 4, pytest.param(8, marks=pytest.mark.full)]
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}

# PyTorch is then imported once, and not by each rank of each test.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tilewave.distributed", "torch._dynamo", "pytest", "hypothesis"])


def _main(rank, count, store, answers, function, arguments):
    os.environ |= ON_LOOPBACK
    torch.set_num_threads(1)
    try:
        where = {"init_method": f"file://{store}", "rank": rank, "world_size": count}
        dist.init_process_group("gloo", timeout=timedelta(seconds=120), **where)
        answers.send((None, function(*arguments)))
    except BaseException:
        answers.send((f"rank {rank}: {traceback.format_exc()}", None))
        return  # Its end tells the others.
    answers.recv()  # Leaving now would cut off a rank that is still reading.


def on_ranks(count, function, *arguments, lost=()):
    """What the function returned on each rank, but for those that are `lost` on purpose."""
    with tempfile.TemporaryDirectory() as folder:
        pipes = [_processes.Pipe() for _ in range(count)]
        shared = (count, f"{folder}/store")
        ranks = [
            _processes.Process(target=_main, args=(rank, *shared, pipe[1], function, arguments))
            for rank, pipe in enumerate(pipes)
        ]
        try:
            for rank, (_, theirs) in zip(ranks, pipes, strict=True):
                rank.start()
                theirs.close()
            awaited = [ours for rank, (ours, _) in enumerate(pipes) if rank not in lost]
            answers = [each.recv() if each.poll(300) else ("it hangs", None) for each in awaited]
        finally:
            for rank in filter(lambda rank: rank.pid, ranks):
                rank.kill()
                rank.join()
    faults = [fault for fault, _ in answers if fault]
    assert not faults, "\n".join(sorted(faults, key=lambda text: "has died" in text)[:1])
    return [value for _, value in answers]


def random_lengths(random, total, count):
    """Uneven, and some are thin or empty."""
    cuts = [0, *sorted(random.randint(0, total) for _ in range(count - 1)), total]
    return [cuts[i + 1] - cuts[i] for i in range(count)]


def own_slice(tensor, axis, lengths, place=None):
    return tensor.split(list(lengths), axis)[dist.get_rank() if place is None else place]


def assert_same_on_all_ranks(tensor):
    everyone = [torch.empty_like(tensor.contiguous()) for _ in range(dist.get_world_size())]
    dist.all_gather(everyone, tensor.contiguous())
    assert all(torch.equal(each, tensor) for each in everyone)
