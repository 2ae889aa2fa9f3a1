"""All that passes between the ranks of a group."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist

_MESSAGE_BYTES = 2048
_LONGEST_ERROR = 300  # Characters, which JSON may write as six bytes each.
_ERRORS = {kind.__name__: kind for kind in (TypeError, ValueError, NotImplementedError)}

Parcels = Sequence[tuple[int, Any]]  # Each is a rank, and a contiguous tensor.
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def uncompiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """What a call does depends on the other ranks' shapes, which a graph cannot know."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        chosen = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return chosen(*arguments, **options)

    return call


@contextmanager
def _reaching_the_others() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(
            f"tilewave.distributed: another rank has died, or did not answer in time: {error}"
        ) from error


def describe_tensor(tensor: Any, name: str, split: Sequence[int] = ()) -> str:
    """Its type and shape, without the sizes of the axes that are split."""
    if tensor is None:
        return "None"
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name}: is {type(tensor).__name__}, but must be a PyTorch tensor")
    sizes = ", ".join("*" if axis in split else str(n) for axis, n in enumerate(tensor.shape))
    gradient = " with a gradient" if tensor.requires_grad and torch.is_grad_enabled() else ""
    return f"{str(tensor.dtype).removeprefix('torch.')} [{sizes}] on {tensor.device.type}{gradient}"


class Transfer:
    """Parcels on their way."""

    def __init__(self, works: Sequence[Any], outgoing: Parcels, incoming: Parcels) -> None:
        self._works, self._outgoing, self._incoming = works, outgoing, incoming

    def wait(self) -> list[Any]:
        """The incoming tensors."""
        with _reaching_the_others():
            for work in self._works:
                work.wait()
        arrived = [tensor for _, tensor in self._incoming]
        self._works = self._outgoing = self._incoming = ()
        return arrived


class Ranks:
    def __init__(self, group: Any) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError(
                "tilewave.distributed: start the program with torchrun, and first call "
                "torch.distributed.init_process_group()"
            )
        if group is not None and not isinstance(group, dist.ProcessGroup):
            if group == dist.GroupMember.NON_GROUP_MEMBER:
                raise ValueError("group: this rank is not in it")
            raise TypeError(f"group: is {type(group).__name__}, but must be a process group")
        self.group = dist.group.WORLD if group is None else group
        self.own: int = dist.get_rank(self.group)
        self.count: int = dist.get_world_size(self.group)

    def agree(self, describe: Callable[[], tuple[dict[str, object], Any]]) -> list[Any]:
        """`describe` checks this rank's arguments, and gives what must be the same on every rank
        and what may differ. Returns the latter, of each rank. If one rank raises, all do."""
        fault = None
        try:
            common, own = describe()
            text = json.dumps([None, {name: str(value) for name, value in common.items()}, own])
            if len(text) > _MESSAGE_BYTES:
                raise ValueError(f"the arguments take more than {_MESSAGE_BYTES} bytes to describe")
        except Exception as error:
            fault = error
            reason = str(error)[:_LONGEST_ERROR].encode(errors="replace").decode()
            text = json.dumps([[type(error).__name__, reason], {}, None], ensure_ascii=False)
        heard = self._gather_texts(text)
        if fault is not None:
            raise fault
        faults, commons, owns = zip(*map(json.loads, heard), strict=True)
        for rank, other in enumerate(faults):
            if other is not None:
                raise _ERRORS.get(other[0], RuntimeError)(f"on rank {rank}, {other[1]}")
        for rank, theirs in enumerate(commons):
            for name, value in commons[0].items():
                if theirs.get(name) != value:
                    raise ValueError(
                        f"{name}: the ranks disagree; rank 0 has {value}, "
                        f"but rank {rank} has {theirs.get(name)}"
                    )
        return list(owns)

    def _gather_texts(self, text: str) -> list[bytes]:
        message = bytearray(text.encode().ljust(_MESSAGE_BYTES))
        own = torch.frombuffer(message, dtype=torch.uint8)
        # Reading an answer from a GPU waits for all of its work, so the host is preferred.
        on_host = "cpu:" in dist.get_backend_config(self.group)
        heard = self.gather(own if on_host else own.cuda())
        return [bytes(row).rstrip() for row in heard.tolist()]

    def gather(self, tensor: Any) -> Any:
        """Each rank's tensor, along a new first axis."""
        stacked = tensor.new_empty((self.count, *tensor.shape))
        with _reaching_the_others():
            dist.all_gather(list(stacked), tensor.contiguous(), group=self.group)
        return stacked

    def sum(self, tensor: Any) -> Any:
        """The same bits on every rank and in every run, which all_reduce does not promise. Each
        rank adds up one part, in the order of the ranks."""
        share = -(-tensor.numel() // self.count)
        if self.count == 1 or share == 0:
            return tensor
        wide = torch.promote_types(tensor.dtype, torch.float32)
        parts = tensor.new_zeros(self.count * share, dtype=wide)
        parts[: tensor.numel()].view(tensor.shape).copy_(tensor)
        terms = torch.empty_like(parts).view(self.count, share)
        with _reaching_the_others():
            dist.all_to_all_single(terms, parts.view_as(terms), group=self.group)
        for term in terms[1:]:
            terms[0] += term
        total = self.gather(terms[0]).flatten()[: tensor.numel()]
        return torch.empty_like(tensor).copy_(total.view(tensor.shape))

    def start(self, outgoing: Parcels, incoming: Parcels) -> Transfer:
        """Between two ranks, parcels arrive in the order in which they were sent."""
        operations = [
            dist.P2POp(move, tensor, dist.get_global_rank(self.group, rank), self.group)
            for move, parcels in ((dist.irecv, incoming), (dist.isend, outgoing))
            for rank, tensor in parcels
            if tensor.numel() > 0
        ]
        with _reaching_the_others():
            works = dist.batch_isend_irecv(operations) if operations else []
        return Transfer(works, outgoing, incoming)
