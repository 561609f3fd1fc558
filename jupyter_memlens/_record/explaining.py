"""Giving each holding its storing line and its edit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from jupyter_memlens._diagnose.growth import after_warm_up, rise
from jupyter_memlens._fixes.fixing import store_of
from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._fixes.stores.lines import tabulate_lines
from jupyter_memlens._fixes.stores.unheld import find_unheld_store
from jupyter_memlens._heap.listing import list_tensors
from jupyter_memlens._heap.merging import merged_by_line
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._record.investigation.backward import BackwardObserver
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.paths import overlap
from jupyter_memlens._recording.run import Evidence
from jupyter_memlens._report.model import TensorGroup
from jupyter_memlens._source.files import Sources
from jupyter_memlens._units import KB

_MOST_TENSOR_GROUPS = 40
_MOST_EXPLAINED = 12
_WORTH_A_LINE = 500 * KB


class Explainer:
    def __init__(self, sources: Sources, backward: BackwardObserver) -> None:
        self._sources, self._backward = sources, backward
        self._seen: dict[Hashable, Store | None] = {}

    def with_seen_stores(self, evidence: Evidence, investigation: Investigation) -> Evidence:
        """For the run so far: only the lines that a trace has shown, each worked out once."""
        facts, holdings = self._facts(investigation), []
        for holding in evidence.holdings:
            key = holding.key, holding.usage, len(facts.traces)
            if key not in self._seen and any(holding.path in trace.stores for trace in facts.traces):
                self._seen[key] = store_of(holding, facts)
            holdings.append(replace(holding, store=self._seen.get(key)))
        return replace(evidence, holdings=holdings, unheld_store=self._unheld_store(evidence, investigation))

    def with_store(self, holding: Holding, investigation: Investigation) -> Holding:
        return replace(holding, store=store_of(holding, self._facts(investigation)))

    def with_all_stores(
        self, evidence: Evidence, investigation: Investigation | None, snapshot: Snapshot, origin: str
    ) -> Evidence:
        facts = self._facts(investigation) if investigation else SourceFacts(self._sources, origin)
        ranked = sorted(evidence.holdings, key=lambda holding: (not holding.is_graph, -holding.grown))
        wanted = list(filter(_is_worth_a_line, ranked))
        stores = {each.key: store_of(each, facts) for each in wanted[:_MOST_EXPLAINED]}
        holdings = [replace(each, store=stores.get(each.key)) for each in ranked]
        unheld_store = self._unheld_store(evidence, investigation) if investigation else None
        marked = [store.location for store in (unheld_store, *stores.values()) if store]
        return replace(
            evidence,
            holdings=merged_by_line(holdings),
            unheld_store=unheld_store,
            lines=tabulate_lines(facts, marked, _most_kept(evidence)),
            tensors=list(self._tensor_groups(evidence, holdings, snapshot, facts)),
        )

    def _facts(self, investigation: Investigation) -> SourceFacts:
        def observed(holdings: Iterable[Holding]) -> list[Holding]:
            return [replace(each, usage=self._backward.usage_of(each.path)) for each in holdings if each.is_graph]

        return SourceFacts(
            sources=self._sources,
            filename=investigation.loop.code.co_filename,
            traces=list(investigation.traces),
            carriers=observed(investigation.carriers),
            loop_line=investigation.loop.site.line,
            graphs=observed(investigation.holdings),
        )

    def _unheld_store(self, evidence: Evidence, investigation: Investigation) -> Store | None:
        if not investigation.has_traced_unexplained:
            return None
        facts = self._facts(investigation)
        site = find_unheld_store([each for each in evidence.holdings if not each.is_owned], facts)
        return Store(site.location, site.calls) if site else None

    def _tensor_groups(
        self, evidence: Evidence, holdings: list[Holding], snapshot: Snapshot, facts: SourceFacts
    ) -> Iterator[TensorGroup]:
        for group, holding in list_tensors(snapshot)[:_MOST_TENSOR_GROUPS]:
            if not holding.is_owned:
                continue
            if evidence.steps >= thresholds.MIN_ITERATIONS and holding.path[0] in snapshot.temporaries:
                group = replace(group, piles_up=False)
            known = next((each for each in holdings if each.is_graph and overlap(each.path, holding.path)), None)
            store = known.store if known else None
            if known is None and group.piles_up:
                store = store_of(replace(holding, usage=self._backward.usage_of(holding.path)), facts)
            yield replace(group, location=store.location, fix=store.fix) if store else group


def _most_kept(evidence: Evidence) -> float:
    """In one iteration. Growth that comes on every Nth only is an item at a time."""
    rows = after_warm_up(evidence.rows)
    rates = [rise(rows[0].reading, rows[-1].reading) / max(1, evidence.steps - 1)]
    rates += [
        each.grown / max(1, min(each.new_items, evidence.steps) or evidence.steps)
        for each in evidence.holdings
        if not each.temporary
    ]
    return max(0, 1.1 * max(rates))


def _is_worth_a_line(holding: Holding) -> bool:
    return holding.is_owned and (holding.is_graph or holding.unsized or holding.grown > _WORTH_A_LINE)
