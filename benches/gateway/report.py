"""Prints the figures as the Markdown tables of docs/performance.md."""

from dataclasses import dataclass
from statistics import median

from load import Turn
from servers import DIRECT, FASTMCP, NPM_PROXY, PERPRO, PYPI_PROXY, TUNED_NPM_PROXY

# The most that perpro's CPU time for a call may be, as a share of the peer's.
TARGETS = {NPM_PROXY: 0.2, TUNED_NPM_PROXY: None, PYPI_PROXY: None, FASTMCP: None}


@dataclass(frozen=True)
class Series:
    """Every row's turns, in the order of the rounds, with one number of calls in flight."""

    in_flight: int
    turns: dict[str, list[Turn]]

    @property
    def title(self) -> str:
        return "One call at a time" if self.in_flight == 1 else f"{self.in_flight} in flight"

    def percentile_us(self, name: str, share: float) -> float:
        """Of all rounds together, since one round of a slow row has too few calls for a p99."""
        latencies = sorted(it for turn in self.turns[name] for it in turn.latencies_us)
        return latencies[int(share * len(latencies))]

    def cpu_ratios(self, peer: str) -> list[float]:
        rounds = zip(self.turns[PERPRO], self.turns[peer], strict=True)
        return [ours.cpu_us_per_call / theirs.cpu_us_per_call for ours, theirs in rounds]

    def misses(self, peer: str) -> bool:
        target = TARGETS[peer]
        return target is not None and median(self.cpu_ratios(peer)) > target


def print_figures(series: Series) -> None:
    latencies = ["p50 µs", "p99 µs", "Added p50", "Added p99"]
    _print_row(series.title, "Calls a second", *latencies, "CPU µs each", "Range")
    print("|---" + "|--:" * 7 + "|")
    for name, turns in series.turns.items():
        p50 = series.percentile_us(name, 0.5)
        p99 = series.percentile_us(name, 0.99)
        rate = median(turn.calls_per_second for turn in turns)
        cells = [f"{rate:,.0f}", f"{p50:,.0f}", f"{p99:,.0f}"]
        if name == DIRECT:
            cells += [""] * 4
        else:
            cpu = [turn.cpu_us_per_call for turn in turns]
            cells += [
                f"{p50 - series.percentile_us(DIRECT, 0.5):,.0f}",
                f"{p99 - series.percentile_us(DIRECT, 0.99):,.0f}",
                f"{median(cpu):,.0f}",
                f"{min(cpu):,.0f} to {max(cpu):,.0f}",
            ]
        _print_row(name, *cells)
    print()


def print_ratios(all_series: list[Series]) -> None:
    _print_row("perpro's CPU for a call", "Measured", "Range", "Target")
    print("|---|--:|--:|---|")
    for peer, target in TARGETS.items():
        for series in all_series:
            ratios = series.cpu_ratios(peer)
            verdict = "" if target is None else f"at most {target}"
            if series.misses(peer):
                verdict += ": **missed**"
            _print_row(
                f"{series.title}, to {peer}",
                f"{median(ratios):.3f}",
                f"{min(ratios):.3f} to {max(ratios):.3f}",
                verdict,
            )


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")
