"""The loops in which a program waits for its team, in PTX.

A loop in Triton would have one thread ask and tell the others, and its branch makes large tiles spill. Here
every thread asks for itself. Each loop ends after `patience` polls. The results are then wrong, so it sets
`timed_out`, or stops with a CUDA error if that is a null pointer.
"""

from collections.abc import Sequence


def until_reached(counter: str, goal: str, limits: str) -> str:
    """Triton's text for a wait until the counter reaches `goal`; both may wrap around."""
    poll = "ld.acquire.gpu.global.s32 $0, [$1]; sub.s32 $0, $0, $2; setp.lt.s32 waits, $0, 0;"
    return _bounded(poll, 1, 1, f"{counter}, {goal}, {limits}")


def until_tagged(places: str, offsets: Sequence[int], pack: int, tag: str, limits: str) -> str:
    """Triton's text for a tuple of int32 tiles, loaded again until every word's lowest bit is that of `tag`.

    There is a tile at each of the `offsets` from `places`, and a thread has `pack` words of each.
    """
    words = len(offsets) * pack
    poll = [
        f"ld.relaxed.gpu.global.b32 ${tile * pack + word}, [${words + word}+{4 * offset}];"
        for tile, offset in enumerate(offsets)
        for word in range(pack)
    ]
    poll.append("mov.b32 stale, 0;")
    poll += [
        f"lop3.b32 stale, stale, ${word}, ${words + pack}, 0xF6;" for word in range(words)
    ]  # a | (b ^ c)
    poll.append("and.b32 stale, stale, 1; setp.ne.s32 waits, stale, 0;")
    return _bounded(" ".join(poll), len(offsets), pack, f"{places}, {tag}, {limits}")


def _bounded(poll: str, results: int, pack: int, arguments: str) -> str:
    """The arguments are addresses, what is awaited there, `patience` and `timed_out`."""
    patience, timed_out = (f"${(results + index) * pack}" for index in (2, 3))
    text = (
        f"{{ .reg .pred waits, more, tells; .reg .b32 left, stale; mov.b32 left, {patience}; "
        f"AGAIN: {poll} sub.s32 left, left, 1; setp.gt.and.s32 more, left, 0, waits; @more bra AGAIN; "
        f"@!waits bra DONE; setp.ne.u64 tells, {timed_out}, 0; "
        f"@tells st.global.s32 [{timed_out}], 1; @!tells trap; DONE: }}"
    )
    constraints = ",".join(kind for kind in [*["=&r"] * results, *"lrrl"] for _ in range(pack))
    types = f"({'tl.int32, ' * results})"
    return f"tl.inline_asm_elementwise({text!r}, {constraints!r}, [{arguments}], {types}, False, {pack})"
