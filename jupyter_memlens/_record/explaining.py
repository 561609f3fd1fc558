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
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._record.investigation.backward import BackwardObserver
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.paths import overlap
from jupyter_memlens._recording.run import LoopRecording
from jupyter_memlens._report.model import TensorGroup
from jupyter_memlens._source.files import Sources
from jupyter_memlens._units import KB

_MOST_TENSOR_GROUPS = 40
_MOST_EXPLAINED = 12
_WORTH_A_LINE = 500 * KB


class Explainer:
    def __init__(self, sources: Sources, backward: BackwardObserver) -> None:
        self._sources = sources
        self._backward = backward
        self._seen: dict[Hashable, Store | None] = {}

    def with_seen_stores(self, loop: LoopRecording, investigation: Investigation) -> LoopRecording:
        """For the run so far: only the lines that a trace has shown, each worked out once."""
        facts = self._facts(investigation)
        holdings = []
        for holding in loop.holdings:
            key = holding.key, holding.usage, len(facts.traces)
            if key not in self._seen and any(holding.path in trace.stores for trace in facts.traces):
                self._seen[key] = store_of(holding, facts)
            holdings.append(replace(holding, store=self._seen.get(key)))
        return replace(loop, holdings=holdings, unheld_store=self._unheld_store(loop, investigation))

    def with_usage(self, holding: Holding) -> Holding:
        if not holding.is_graph:
            return holding
        return replace(holding, usage=self._backward.usage_of(holding.path))

    def with_store(self, holding: Holding, investigation: Investigation) -> Holding:
        return replace(holding, store=store_of(holding, self._facts(investigation)))

    def with_all_stores(self, loop: LoopRecording, investigation: Investigation) -> LoopRecording:
        facts = self._facts(investigation)
        ranked = sorted(loop.holdings, key=lambda holding: (not holding.is_graph, -holding.grown))
        wanted = list(filter(_is_worth_a_line, ranked))
        stores = {holding.key: store_of(holding, facts) for holding in wanted[:_MOST_EXPLAINED]}
        unheld_store = self._unheld_store(loop, investigation)
        marked = [store.location for store in (unheld_store, *stores.values()) if store]
        return replace(
            loop,
            holdings=[replace(holding, store=stores.get(holding.key)) for holding in ranked],
            unheld_store=unheld_store,
            lines=tabulate_lines(facts, marked, _most_kept(loop)),
        )

    def _facts(self, investigation: Investigation) -> SourceFacts:
        def observed(holdings: Iterable[Holding]) -> list[Holding]:
            return [
                replace(holding, usage=self._backward.usage_of(holding.path))
                for holding in holdings
                if holding.is_graph
            ]

        return SourceFacts(
            sources=self._sources,
            filename=investigation.loop.code.co_filename,
            traces=list(investigation.traces),
            carriers=observed(investigation.carriers),
            loop_line=investigation.loop.site.line,
            graphs=observed(investigation.holdings),
        )

    def _unheld_store(self, loop: LoopRecording, investigation: Investigation) -> Store | None:
        if not investigation.has_traced_unexplained:
            return None
        facts = self._facts(investigation)
        site = find_unheld_store([holding for holding in loop.holdings if not holding.is_owned], facts)
        return Store(site.location, site.calls) if site else None

    def tensor_groups(
        self, snapshot: Snapshot, loop: LoopRecording | None, investigation: Investigation | None, origin: str
    ) -> Iterator[TensorGroup]:
        """The tensors with history in the last snapshot, with the stores that the loop's holdings have."""
        facts = self._facts(investigation) if investigation else SourceFacts(self._sources, origin)
        holdings = loop.holdings if loop else ()
        is_judged = loop is not None and loop.steps >= thresholds.MIN_ITERATIONS
        for group, holding in list_tensors(snapshot)[:_MOST_TENSOR_GROUPS]:
            if not holding.is_owned:
                continue
            if is_judged and holding.path[0] in snapshot.temporaries:
                group = replace(group, piles_up=False)
            known = next((each for each in holdings if each.is_graph and overlap(each.path, holding.path)), None)
            store = known.store if known else None
            if known is None and group.piles_up:
                store = store_of(replace(holding, usage=self._backward.usage_of(holding.path)), facts)
            yield replace(group, location=store.location, fix=store.fix) if store else group


def _most_kept(loop: LoopRecording) -> float:
    """In one iteration. Growth that comes on every Nth only is an item at a time."""
    rows = after_warm_up(loop.rows)
    rates = [rise(rows[0].reading, rows[-1].reading) / max(1, loop.steps - 1)]
    rates += [
        holding.grown / max(1, min(holding.new_items, loop.steps) or loop.steps)
        for holding in loop.holdings
        if not holding.temporary
    ]
    return max(0, 1.1 * max(rates))


def _is_worth_a_line(holding: Holding) -> bool:
    return holding.is_owned and (holding.is_graph or holding.unsized or holding.grown > _WORTH_A_LINE)
