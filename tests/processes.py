"""Run a function on two processes that are joined over loopback."""

import datetime
import os
import sys

import torch
import torch.distributed as dist


def on_two_processes(work, folder):
    """What ``work(rank)`` returns on each."""
    # Forking spares two imports of torch, but is safe only without its thread pools.
    can_fork = sys.platform == "linux" and torch.get_num_threads() == 1
    method = "fork" if can_fork and not torch.cuda.is_available() else "spawn"
    torch.multiprocessing.start_processes(_join, (work, folder), nprocs=2, start_method=method)
    return [torch.load(folder / f"result {rank}") for rank in range(2)]


def _join(rank, work, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    patience = datetime.timedelta(seconds=300)
    dist.init_process_group("gloo", f"file://{folder}/store", patience, world_size=2, rank=rank)
    torch.save(work(rank), folder / f"result {rank}")
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
