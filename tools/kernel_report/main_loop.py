"""Finds a kernel's main loop in its instructions, and counts what the loop issues."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator

from .code_object import Family, Instruction

_MATRIX = ("v_wmma", "v_mfma", "v_swmmac", "v_smfmac")
_TAKES_NO_SLOT = ("s_wait", "s_delay_alu", "s_clause")


def is_matrix(instruction: Instruction) -> bool:
    return instruction.name.startswith(_MATRIX)


def issue_cycles(instruction: Instruction, family: Family) -> int:
    """As if nothing overlapped, though scalar and memory instructions have ports of their own."""
    if is_matrix(instruction):
        # FP8 runs at twice the rate: in half the cycles, or on twice the terms.
        is_halved = re.search(r"x16_[fb][pf]8", instruction.name)
        return family.matrix_cycles // 2 if is_halved else family.matrix_cycles
    if instruction.name.startswith(_TAKES_NO_SLOT):
        return 0
    if instruction.name == "s_nop":
        return (int(instruction.operands) + 1) * family.vector_cycles
    return 1 if instruction.name.startswith("s_") else family.vector_cycles


def _successors(code: list[Instruction], at: int) -> Iterator[int]:
    jump = code[at].jump
    if jump is not None:
        yield jump
    if code[at].name not in ("s_branch", "s_endpgm") and at + 1 < len(code):
        yield at + 1


def main_loop(
    code: list[Instruction], family: Family, needed: str = "", times: int = 0
) -> list[Instruction]:
    """The cheapest way round all the matrix instructions: a step with no edge and no mask.

    The compiler turns an if-else into two ifs, so a path may skip both. To rule that out, the
    path must pass instructions whose names start with `needed` this many `times`.
    """
    stops = [at for at, instruction in enumerate(code) if is_matrix(instruction)]
    # A state is an instruction, the stops passed so far, and how many needed ones are owed.
    start, end = (stops[-1], 0, times), (stops[-1], len(stops), 0)
    queue = [(0, start, start)]
    came_from: dict[tuple[int, int, int], tuple[int, int, int]] = {}
    while end not in came_from:
        cost, state, before = heapq.heappop(queue)
        if state in came_from:
            continue
        came_from[state] = before
        at, passed, owed = state
        for to in _successors(code, at):
            is_next_stop = passed < len(stops) and to == stops[passed]
            if is_next_stop or not is_matrix(code[to]):
                pays = owed > 0 and code[to].name.startswith(needed)
                after = (to, passed + is_next_stop, owed - pays)
                heapq.heappush(queue, (cost + issue_cycles(code[to], family), after, state))
    path = [end]
    while came_from[path[-1]] != start:
        path.append(came_from[path[-1]])
    return [code[at] for at, _, _ in reversed(path)]


def matrix_share(loop: list[Instruction], family: Family) -> float:
    matrix = sum(issue_cycles(each, family) for each in loop if is_matrix(each))
    return matrix / sum(issue_cycles(each, family) for each in loop)


def prefetches(loop: list[Instruction]) -> bool:
    """Whether all global loads go out before the multiplies, and none is awaited until they end."""

    def letter(each: Instruction) -> str:
        if each.name.startswith("global_load"):
            return "L"
        if each.name.startswith("s_wait_loadcnt") or "vmcnt" in each.operands:
            return "W"
        return "M" if is_matrix(each) else ""

    letters = "".join(map(letter, loop))
    return "L" + "M" * letters.count("M") in 2 * letters
