"""The processes that torchrun started. Each holds the whole network and works out the gradient of
its own batch; then all take all those steps, in the same order."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import orjson
import torch
import torch.distributed as dist

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.model.spool import AnyArray, Spool, slices
from feat2vec.model.training.bundle import Bundle
from feat2vec.model.training.means import Device
from feat2vec.model.training.optimiser import Gradient, Gradients

PATIENCE = timedelta(days=1)
"""The others wait while the lead reads and encodes. A rank that dies is noticed at once."""
ABSENT, DENSE = -2, -1

Step = tuple[float, Gradients]
"""A batch's loss, and its gradients."""


class Team:
    """Of one process, which has nobody to tell anything."""

    rank, size, bytes_sent, steps = 0, 1, 0, 0

    def __init__(self, device: Device = "cpu") -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise BadInput("--device cuda: torch finds no GPU, or was built without CUDA")
        has_gpu = device != "cpu" and torch.cuda.is_available()
        local = int(os.environ.get("LOCAL_RANK", 0))
        if has_gpu and local >= torch.cuda.device_count():
            raise BadInput("there are more processes than GPUs: lower --nproc-per-node")
        self.device = torch.device("cuda", local) if has_gpu else torch.device("cpu")
        if has_gpu:
            torch.cuda.set_device(self.device)

    def share(self, value: Any = None) -> Any:
        """The lead's JSON value."""
        return value

    def share_bundle(self, bundle: Bundle) -> Bundle:
        return bundle

    def exchange(self, step: Step, parameters: Mapping[str, torch.Tensor]) -> list[Step]:
        """Every rank's step."""
        return [step]


class Ranks(Team):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        with _noticing_losses():
            backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
            dist.init_process_group(backend, timeout=PATIENCE)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def share(self, value: Any = None) -> Any:
        text = np.frombuffer(orjson.dumps(value), np.uint8)
        (length,) = self._share_array(np.array([len(text)]), [1], "i8")
        return orjson.loads(self._share_array(text, [int(length)], "u1").data)

    def share_bundle(self, bundle: Bundle) -> Bundle:
        kinds = {name: (array.shape, array.dtype.str) for name, array in bundle.arrays.items()}
        facts, kinds = self.share([bundle.facts, kinds])
        shared = {n: self._share_array(bundle.arrays.get(n), *kind) for n, kind in kinds.items()}
        return Bundle(facts, shared)

    def _share_array(self, array: Any, shape: Any, dtype: str) -> AnyArray:
        """In pieces and onto the disk, as it may not fit in memory."""
        received, flat = Spool(dtype), np.ravel(array)
        for part in slices(int(np.prod(shape)), 1 << 22):
            piece = np.empty(part.stop - part.start, dtype) if self.rank else flat[part].copy()
            with _noticing_losses():
                dist.broadcast(torch.from_numpy(piece), 0)
            if self.rank:
                received.append(piece)
        return received.finish().reshape(shape) if self.rank else np.asarray(array)

    def exchange(self, step: Step, parameters: Mapping[str, torch.Tensor]) -> list[Step]:
        """Only touched rows travel, as 32-bit row numbers and 16-bit values."""
        loss, gradients = step
        counts = [_count(gradients.get(name)) for name in parameters]
        header = torch.tensor([loss, *counts], dtype=torch.float64)
        headers, steps = [torch.empty_like(header) for _ in range(self.size)], []
        with _noticing_losses():
            dist.all_gather(headers, header)
            parcels = [_Parcel(each[1:].long().tolist(), parameters) for each in headers]
            parcels[self.rank].pack(gradients)
            sent = [dist.broadcast(p.data, rank, async_op=True) for rank, p in enumerate(parcels)]
            for each, parcel, sending in zip(headers, parcels, sent):
                assert sending is not None
                sending.wait()
                steps.append((float(each[0]), parcel.unpack()))
        self.bytes_sent += (header.nbytes + parcels[self.rank].data.nbytes) * (self.size - 1)
        self.steps += 1
        return steps


class _Parcel:
    """One rank's gradients in one buffer, and views of its parts."""

    def __init__(self, counts: list[int], parameters: Mapping[str, torch.Tensor]) -> None:
        present = {name: count for name, count in zip(parameters, counts) if count != ABSENT}
        shapes = [
            parameters[name].shape
            if count == DENSE
            else torch.Size([count, parameters[name].shape[1]])
            for name, count in present.items()
        ]
        rows, values = [max(count, 0) for count in present.values()], [s.numel() for s in shapes]
        size, device = 4 * sum(rows) + 2 * sum(values), next(iter(parameters.values())).device
        self.data = torch.empty(size + 4, dtype=torch.uint8, device=device)
        each_rows = self.data[: 4 * sum(rows) + 4].view(torch.int32)[1:].split(rows) if rows else ()
        each_values = (
            self.data[4 * sum(rows) + 4 :].view(torch.bfloat16).split(values) if rows else ()
        )
        self._views = {
            name: Gradient(None if count == DENSE else own_rows, own_values.view(shape))
            for (name, count), shape, own_rows, own_values in zip(
                present.items(), shapes, each_rows, each_values
            )
        }

    def pack(self, gradients: Gradients) -> None:
        for name, view in self._views.items():
            for target, source in zip(view, gradients[name]):
                if target is not None and source is not None:
                    target.copy_(source)

    def unpack(self) -> Gradients:
        return {
            name: Gradient(None if rows is None else rows.long(), values.float())
            for name, (rows, values) in self._views.items()
        }


def _count(gradient: Gradient | None) -> int:
    return ABSENT if gradient is None else DENSE if gradient.rows is None else len(gradient.rows)


@contextmanager
def _noticing_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][-200:]
        raise Unavailable(
            f"a rank was lost: --resume goes on from the checkpoint ({cause})"
        ) from None


@contextmanager
def assembled(device: Device, is_distributed: bool) -> Iterator[Team]:
    yield Ranks(device) if is_distributed else Team(device)
    if is_distributed:
        dist.destroy_process_group()
