"""Unified diffs of text, in time that grows little faster than the text, whatever an agent did to it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

# difflib takes quadratic time or worse. A stretch with more pairs of lines than this shows as replaced.
_MOST_PAIRS = 10_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def hunks(before: str, after: str) -> Iterator[str]:
    """The lines of the diff from its first "@@" on, each with its line break."""
    old, new = _LINE.findall(before), _LINE.findall(after)
    for group in _AnchoredMatcher(old, new).get_grouped_opcodes() if old != new else ():
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_start:old_end])
            yield from _marked("+", new[new_start:new_end] if tag != "equal" else ())


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield from [mark + line] if line.endswith("\n") else [f"{mark}{line}\n", "\\ No newline at end of file\n"]


class _AnchoredMatcher(SequenceMatcher[str]):
    """Pairs the lines that each text has once, as `git diff --patience` does, and leaves the gaps to difflib."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new, blocks = self._old, self._new, list[Match]()
        i = j = 0
        for next_i, next_j in (*_anchors(old, new), (len(old), len(new))):
            inner = [Match(i + a, j + b, size) for a, b, size in _matches(old[i:next_i], new[j:next_j]) if size]
            for block in (*inner, Match(next_i, next_j, int(next_i < len(old)))):
                if blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == block[:2]:
                    blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + block.size)
                else:
                    blocks.append(block)
            i, j = next_i + 1, next_j + 1
        return blocks


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run of unique lines that have the same order in both."""
    in_old, in_new, place = Counter(old), Counter(new), {line: j for j, line in enumerate(new)}
    ends: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, place[line]) for i, line in enumerate(old) if in_old[line] == in_new[line] == 1):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (earlier := previous[run[-1]]):
        run.append(earlier)
    return run[::-1]


def _matches(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    head = _same_at_start(old, new)
    tail = _same_at_start(old[head:][::-1], new[head:][::-1])
    rest = old[head : len(old) - tail], new[head : len(new) - tail]
    is_small = 0 < len(rest[0]) * len(rest[1]) <= _MOST_PAIRS
    inner = SequenceMatcher(None, *rest, autojunk=False).get_matching_blocks() if is_small else []
    return [
        (0, 0, head),
        *((head + a, head + b, size) for a, b, size in inner),
        (len(old) - tail, len(new) - tail, tail),
    ]


def _same_at_start(old: list[str], new: list[str]) -> int:
    return next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
