"""Which device runs which part of a range. It keeps no clock and starts no thread.

The unit is a slab: one work-group along the split axis, with all those of the other axes.
"""

from collections import deque
from collections.abc import Collection, Mapping

BALANCERS = ("static", "dynamic", "guided", "h-guided")
_PACKAGES_PER_DEVICE = 16


def static_shares(slabs: int, speeds: Mapping[str, float]) -> dict[str, int]:
    """In proportion to speed, rounded down. The fastest device takes what is left."""
    total = sum(speeds.values())
    shares = {name: int(speed * slabs / total) for name, speed in speeds.items()}
    shares[max(speeds, key=speeds.__getitem__)] += slabs - sum(shares.values())
    return shares


class Balancer:
    def __init__(
        self,
        method: str,
        slabs: int,
        speeds: Mapping[str, float],
        *,
        gpus: Collection[str] = (),
        packages: int | None = None,
        least: Mapping[str, int] | None = None,
    ) -> None:
        """`least` is the smallest guided package that keeps a device full."""
        self._method, self._least = method, least or {}
        # The fastest device asks first, and so gets the largest of the guided packages.
        self._speeds = dict(sorted(speeds.items(), key=lambda item: -item[1]))
        self._gpus = () if method == "static" else gpus
        self._equal_size = -(-slabs // (packages or _PACKAGES_PER_DEVICE * len(speeds)))
        self._waiting: deque[range] = deque()
        self._reserved: dict[str, range] = {}
        self._unstored = slabs
        self.running: dict[str, range] = {}
        self.stored: dict[range, str] = {}  # each package, and whose result counts
        if method != "static":
            self._waiting.append(range(slabs))
            return
        start = 0
        for name, share in static_shares(slabs, speeds).items():
            self._reserved[name] = range(start, start + share)
            start += share

    @property
    def is_done(self) -> bool:
        return self._unstored == 0

    def hand_out(self) -> dict[str, range]:
        """A package for each free device that can have one."""
        handed = {}
        for name in self._speeds:
            if name not in self.running and (package := self._next(name)):
                handed[name] = self.running[name] = package
        return handed

    def may_be_robbed(self, name: str) -> bool:
        return name not in self._gpus and any(gpu in self._speeds for gpu in self._gpus)

    def finish(self, name: str) -> bool:
        """Whether this result counts. Of two runs of one package, the first to end does."""
        package = self.running.pop(name)
        if package in self.stored:
            return False
        self.stored[package] = name
        self._unstored -= len(package)
        return True

    def fail(self, name: str) -> None:
        package = self.running.pop(name)
        del self._speeds[name]
        if package not in self.stored and package not in self.running.values():
            self._waiting.append(package)

    def _next(self, name: str) -> range | None:
        if reserved := self._reserved.pop(name, None):
            return reserved
        if not self._waiting:
            return self._steal() if name in self._gpus else None
        stretch = self._waiting.popleft()
        size = max(1, self._size(name, len(stretch) + sum(map(len, self._waiting))))
        if rest := stretch[size:]:
            self._waiting.appendleft(rest)
        return stretch[:size]

    def _size(self, name: str, remaining: int) -> int:
        if self._method == "dynamic":
            return self._equal_size
        size = remaining // len(self._speeds)
        if self._method != "guided":  # static too, for the part of a device that failed
            total = sum(self._speeds.values())
            size = int(self._speeds[name] * remaining / (total * len(self._speeds)))
        return max(size, self._least.get(name, 1))

    def _steal(self) -> range | None:
        packages = list(self.running.values())
        for name, package in self.running.items():
            is_alone = packages.count(package) == 1 and package not in self.stored
            if name not in self._gpus and is_alone:
                return package
        return None
