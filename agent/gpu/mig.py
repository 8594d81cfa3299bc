"""Which MIG layouts a board allows, and the one that disturbs least. Pure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from agent.gpu.api import MigProfile, Placement

Layout = tuple[Placement, ...]

# Compute slices, name suffix, most instances, memory slices, starts.
_SHAPES = (
    (1, "", 7, 1, tuple(range(7))),
    (1, "+me", 1, 1, tuple(range(7))),
    (1, "", 4, 2, (0, 2, 4, 6)),
    (2, "", 3, 2, (0, 2, 4)),
    (3, "", 2, 4, (0, 4)),
    (4, "", 1, 4, (0,)),
    (7, "", 1, 8, (0,)),
)
# The figure in a profile's name, by memory slices.
_GIGABYTES = {
    **{key: {1: 5, 2: 10, 4: 20, 8: 40} for key in ("20b0", "20b1", "20f1")},  # A100 40 GB
    **{key: {1: 10, 2: 20, 4: 40, 8: 80} for key in ("20b2", "20b5", "2330", "2331")},  # A100 and H100 80 GB
    **{key: {1: 18, 2: 35, 4: 71, 8: 141} for key in ("2335", "233b")},  # H200
}


def known_profiles(device_id: str) -> tuple[MigProfile, ...]:
    """NVML lists profiles only once MIG is on, and turning it on already evicts. These boards need not wait."""
    if device_id not in _GIGABYTES:
        return ()
    return tuple(
        MigProfile(name=f"{slices}g.{_GIGABYTES[device_id][size]}gb{suffix}", most=most, size=size, starts=starts)
        for slices, suffix, most, size, starts in _SHAPES
    )


def layouts(profiles: Mapping[str, MigProfile], wanted: Sequence[tuple[str, int]], used: int = 0) -> Iterator[Layout]:
    """Every way to place the instances in the memory slices that `used`, a bit mask, leaves."""
    if not wanted:
        yield ()
        return
    (name, count), profile = wanted[0], profiles[wanted[0][0]]
    free = {start: mask for start in profile.starts if not (mask := (1 << profile.size) - 1 << start) & used}
    for starts in combinations(free, count) if count <= profile.most else ():
        masks = sum(free[start] for start in starts)
        if masks.bit_count() == count * profile.size:  # An overlap would carry, and lose bits.
            for rest in layouts(profiles, wanted[1:], used | masks):
                yield (*(Placement(start=start, profile=name) for start in starts), *rest)


def solve(
    profiles: Sequence[MigProfile],
    wanted: Mapping[str, int],
    existing: Collection[Placement] = (),
    remembered: Collection[Placement] = (),
) -> Layout | None:
    """The layout that keeps most of what exists, then of what is remembered; None if there is none.

    Which instances are kept depends on `existing` alone, and stays the same as the others are removed.
    """
    by_name = {profile.name: profile for profile in profiles}
    if not by_name.keys() >= wanted.keys():
        return None

    def cost(layout: Layout) -> tuple[int, list[Placement], int, Layout]:
        kept = [each for each in layout if each in existing]
        return -len(kept), kept, -sum(each in remembered for each in layout), layout

    largest_first = sorted(wanted.items(), key=lambda item: -by_name[item[0]].size)
    return min((tuple(sorted(layout)) for layout in layouts(by_name, largest_first)), key=cost, default=None)
