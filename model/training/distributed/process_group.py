"""Data-parallel training under torchrun. Each rank holds the whole network and computes the
gradient of its own batch. Every rank then applies all the gradients, in the same order."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, get_args

import numpy as np
import orjson
import torch
import torch.distributed as dist

from feat2vec.model.arrays.disk import DiskArray, slices
from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.errors import BadInput, Unavailable, listed
from feat2vec.model.training.checkpoint import Checkpoint
from feat2vec.model.training.distributed.packed_gradients import PackedGradients, Parameters
from feat2vec.model.training.optimiser import Gradients
from feat2vec.model.training.options import Device

TIMEOUT = timedelta(days=1)
"""Long, because workers wait while rank 0 reads and encodes. A dead rank is noticed at once."""

Step = tuple[float, Gradients]
"""A batch's loss, and its gradients."""


class ProcessGroup:
    """Single-process default: the communication methods return their input."""

    rank, size, bytes_sent, steps = 0, 1, 0, 0

    def __init__(self, device: Device = "cpu") -> None:
        if device not in get_args(Device):
            raise BadInput(f"the devices are: {listed(get_args(Device))}")
        if device == "cuda" and not torch.cuda.is_available():
            raise BadInput("--device cuda: torch finds no GPU, or was built without CUDA")
        has_gpu = device != "cpu" and torch.cuda.is_available()
        local = int(os.environ.get("LOCAL_RANK", 0))
        if has_gpu and local >= torch.cuda.device_count():
            raise BadInput("there are more processes than GPUs: lower --nproc-per-node")
        self.device = torch.device("cuda", local) if has_gpu else torch.device("cpu")
        if has_gpu:
            torch.cuda.set_device(self.device)

    def broadcast(self, value: Any = None) -> Any:
        """Returns rank 0's `value` on every rank. It must be JSON-serialisable."""
        return value

    def broadcast_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        return checkpoint

    def exchange(self, step: Step, parameters: Parameters) -> list[Step]:
        """All-gather: sends this rank's loss and gradients, and returns every rank's."""
        return [step]


class TorchProcessGroup(ProcessGroup):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        with _report_lost_rank():
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            dist.init_process_group(backend, timeout=TIMEOUT)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def broadcast(self, value: Any = None) -> Any:
        text = np.frombuffer(orjson.dumps(value), np.uint8)
        (length,) = self._broadcast_array(np.array([len(text)]), [1], "i8")
        return orjson.loads(self._broadcast_array(text, [int(length)], "u1").data)

    def broadcast_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        kinds = {name: (array.shape, array.dtype.str) for name, array in checkpoint.arrays.items()}
        metadata, kinds = self.broadcast([checkpoint.metadata, kinds])
        shared = {
            n: self._broadcast_array(checkpoint.arrays.get(n), *kind) for n, kind in kinds.items()
        }
        return Checkpoint(metadata, shared)

    def _broadcast_array(self, array: Any, shape: Any, dtype: str) -> AnyArray:
        """Broadcasts in chunks. Workers write them to disk, as the array may exceed memory."""
        received, flat = DiskArray(dtype), np.ravel(array)
        for part in slices(int(np.prod(shape)), 1 << 22):
            piece = np.empty(part.stop - part.start, dtype) if self.rank else flat[part].copy()
            with _report_lost_rank():
                dist.broadcast(torch.from_numpy(piece), 0)
            if self.rank:
                received.append(piece)
        return received.finish().reshape(shape) if self.rank else np.asarray(array)

    def exchange(self, step: Step, parameters: Parameters) -> list[Step]:
        own = PackedGradients.of(step[1], parameters)
        header = torch.tensor([step[0], *own.counts], dtype=torch.float64)
        headers, steps = [torch.empty_like(header) for _ in range(self.size)], []
        with _report_lost_rank():
            dist.all_gather(headers, header)
        for rank, (loss, *counts) in enumerate(each.tolist() for each in headers):
            packed = (
                own
                if rank == self.rank
                else PackedGradients.empty(list(map(int, counts)), parameters)
            )
            with _report_lost_rank():
                for tensor in filter(torch.numel, (packed.rows, packed.values)):
                    dist.broadcast(tensor, rank)
            steps.append((loss, packed.unpack(parameters)))
        self.bytes_sent += (header.nbytes + own.rows.nbytes + own.values.nbytes) * (self.size - 1)
        self.steps += 1
        return steps


@contextmanager
def _report_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][-200:]
        raise Unavailable(
            f"a rank was lost: --resume goes on from the checkpoint ({cause})"
        ) from None


@contextmanager
def process_group(device: Device, is_distributed: bool) -> Iterator[ProcessGroup]:
    yield TorchProcessGroup(device) if is_distributed else ProcessGroup(device)
    if is_distributed:
        dist.destroy_process_group()
