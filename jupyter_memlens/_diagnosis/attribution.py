"""Dividing a pool's growth among its holders, and among the causes that need none."""

from __future__ import annotations

from functools import cached_property

from jupyter_memlens._diagnosis.causes.allocator import kept_by_allocator
from jupyter_memlens._diagnosis.causes.bounded import filling, find_plateau, freed_by_backward, has_room_to_fill
from jupyter_memlens._diagnosis.causes.cycles import collected_during_run, cycles_finding
from jupyter_memlens._diagnosis.causes.graph import graph_finding, piles_up
from jupyter_memlens._diagnosis.causes.native import native_finding, unowned_finding
from jupyter_memlens._diagnosis.causes.objects import objects_finding, small_growth
from jupyter_memlens._diagnosis.pool import ALARM, NOTABLE, Pool, pools_of
from jupyter_memlens._evidence import Evidence, Holding
from jupyter_memlens._model import Finding
from jupyter_memlens._units import MB

_SMALLEST_REMARK = 200_000
_MOST_REMARKS = 3


def needs_collection(evidence: Evidence) -> bool:
    attributions = map(Attribution, pools_of(evidence))
    return any(each.unheld_rise > NOTABLE / 2 or collected_during_run(each.pool) for each in attributions)


def needs_trim(evidence: Evidence) -> bool:
    host = pools_of(evidence)[0]
    return max(kept_by_allocator(host), host.retouched) > NOTABLE


class Attribution:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        owned = [each for each in pool.holdings if each.is_owned]
        self._graphs = [each for each in owned if piles_up(pool, each)]
        self._growing = [each for each in owned if not (each.is_graph or each.temporary) and pool.keeps_growing(each)]
        self._limited = [each for each in self._growing if has_room_to_fill(pool, each)]
        self._objects = [each for each in self._growing if each not in self._limited]
        self._temporaries = [each for each in owned if each.temporary and each not in self._graphs and each.pace != 0]
        self._settled = [each for each in owned if not each.temporary and each not in self._graphs + self._growing]
        self._unowned = [each for each in pool.holdings if not each.is_owned and each.pace != 0]

    def _grown(self, holdings: list[Holding]) -> float:
        return sum(each.rate for each in holdings) * self.pool.span

    @cached_property
    def _held(self) -> float:
        for_backward = [each for each in self._settled if each.released]
        return self._grown(self._graphs + self._growing + self._temporaries + for_backward)

    @cached_property
    def unheld_rise(self) -> float:
        """From the end of warm-up to the last reading."""
        rise = self.pool.change(self.pool.series)
        return rise - self._held - sum(each.grown for each in self._settled if not each.released)

    @cached_property
    def _garbage(self) -> float:
        cleanup = self.pool.evidence.cleanup
        survivors = self._grown(self._unowned)
        at_end = min(cleanup.collected, self.unheld_rise - survivors) if cleanup else 0
        has_own_teeth = any(
            each.top_rate > self.pool.trend.swing / 200 and each.new_items > 0 for each in self._settled
        )
        return max(at_end, 0 if has_own_teeth else collected_during_run(self.pool))

    @cached_property
    def _unexplained(self) -> float:
        """Growth that goes on, and that no holder, garbage or free memory accounts for."""
        pool, cleanup = self.pool, self.pool.evidence.cleanup
        missing = min(pool.trend.grown - self._held, self.unheld_rise + pool.trend.swing) - self._garbage
        if pool.is_host and cleanup and cleanup.trimmed:
            missing -= min(cleanup.trimmed, pool.retouched) if pool.evidence.sees_heap else cleanup.trimmed
        if pool.series == "live":
            missing -= min(self._held, pool.overestimate)
        if pool.is_host:  # a mapped file on a tmpfs counts as shared memory
            first, last = pool.evidence.rows[0].levels, pool.evidence.rows[-1].levels
            on_tmpfs = sum(pool.evidence.mapped.values()) - (last["file-backed"] - first["file-backed"])
            missing -= max(0, min(on_tmpfs, last["shared"] - first["shared"]))
        return missing if missing > 0.25 * pool.trend.grown else 0

    def findings(self) -> list[Finding]:
        leaks = self._leaks()
        harmless = [filling(self.pool, each) for each in self._limited if self.pool.kept_now(each) > NOTABLE]
        harmless += [
            freed_by_backward(self.pool, each, each.kept) for each in self._settled if self._awaits_backward(each)
        ]
        if self._garbage > NOTABLE:
            harmless.append(cycles_finding(self.pool, self._garbage))
        explained = self._held + self._garbage + self._unexplained
        if not harmless and (plateau := find_plateau(self.pool, self._settled, explained)):
            harmless.append(plateau)
        return leaks + harmless

    def remarks(self, findings: list[Finding]) -> list[Finding]:
        """Holders that grow, but not by enough to matter."""
        named = {finding.holder for finding in findings}
        small = [each for each in self._objects if each.holder not in named and each.grown > _SMALLEST_REMARK]
        beside_leak = any(finding.leak for finding in findings)
        largest = sorted(small, key=lambda each: -each.grown)[:_MOST_REMARKS]
        return [small_growth(self.pool, each, beside_leak=beside_leak) for each in largest]

    def _awaits_backward(self, holding: Holding) -> bool:
        return holding.released and holding.kept > NOTABLE and bool(holding.store and holding.store.feeds_backward)

    def _leaks(self) -> list[Finding]:
        pool, unexplained = self.pool, self._unexplained
        unowned = self._grown(self._unowned)
        unsized = [
            each for each in self._graphs + self._objects if each.unsized and (each.is_graph or each.new_items > 2)
        ]
        # Growth that nothing else explains goes to a holder whose objects cannot be measured, where there is one.
        heir = max(unsized, key=lambda each: each.grown, default=None) if unowned < unexplained / 3 else None
        inherited = {id(heir): unexplained}
        leaks = [graph_finding(pool, each, inherited.get(id(each), 0)) for each in self._graphs]
        sizes = {id(each): self._grown([each]) + inherited.get(id(each), 0) for each in self._objects}
        total = sum(sizes.values())
        if pool.is_alarming(total, total / max(1, pool.span)):
            smallest = min(ALARM, max(sizes.values()) / 2)
            large = [each for each in self._objects if sizes[id(each)] >= smallest]
            leaks += [objects_finding(pool, each, inherited.get(id(each), 0)) for each in large]
        if heir is None and unexplained:
            leaks += self._unheld_leak(unexplained, unowned)
        return leaks

    def _unheld_leak(self, size: float, unowned: float) -> list[Finding]:
        pool = self.pool
        is_alarming = pool.is_alarming(size, size / max(1, pool.span), at_least=8 * MB)
        is_after_collection = pool.evidence.cleanup is not None
        if unowned >= size / 3:
            of_graphs = any(each.is_graph and each.grown > size / 20 for each in self._unowned)
            return (
                [unowned_finding(pool, self._unowned, size)]
                if is_after_collection and (is_alarming or of_graphs)
                else []
            )
        awaits_trim = not is_after_collection and pool.retouched > size / 2
        return [native_finding(pool, size)] if is_alarming and pool.evidence.has_searched and not awaits_trim else []

    def open_question(self) -> float:
        """The rate of alarming growth whose cause is not known yet."""
        rate = self._unexplained / max(1, self.pool.span)
        return rate if self.pool.is_alarming(self._unexplained, rate, at_least=8 * MB) else 0
