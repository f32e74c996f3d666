"""What a flood measured, and the verdict on it."""

from dataclasses import dataclass, field

from comparison.tables import Row, figure

COLUMNS = [
    *("flood", "size", "limit, MiB", "peak", "after a restart", "stall, ms"),
    *("disk bytes a copy", "seconds", "notes", "verdict"),
]
MEMORY_FACTOR = 1.5
STALL_MS = 25
SILENCE_SECONDS = 3


class Failure(Exception):
    """Ends a flood. Its text goes into the verdict."""


@dataclass
class Outcome:
    name: str
    size: str
    limit_mib: int
    # One for each life of the broker.
    peaks_mib: list[float] = field(default_factory=list)
    stall_ms: float | None = None
    # The longest round trip of the probe, by the wall clock.
    silence_seconds: float = 0
    disk_bytes_a_copy: float | None = None
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def failures(self) -> list[str]:
        most_mib = MEMORY_FACTOR * self.limit_mib
        silence = f"no answer to others for {self.silence_seconds:.0f} s"
        checks = {
            "memory": any(it > most_mib for it in self.peaks_mib[:1]),
            "memory after a restart": any(it > most_mib for it in self.peaks_mib[1:]),
            "stall": (self.stall_ms or 0) > STALL_MS,
            silence: self.silence_seconds >= SILENCE_SECONDS,
        }
        return [name for name, has_failed in checks.items() if has_failed] + self.faults

    def row(self) -> Row:
        peaks = (max(it, default=None) for it in (self.peaks_mib[:1], self.peaks_mib[1:]))
        failures = " ".join("; ".join(self.failures()).replace("|", "/").split())
        return [
            *(self.name, self.size, f"{self.limit_mib:,}"),
            *("" if it is None else f"{it:,.0f}" for it in (*peaks, self.stall_ms)),
            "" if self.disk_bytes_a_copy is None else figure(self.disk_bytes_a_copy),
            f"{self.seconds:.1f}",
            "; ".join(self.notes),
            f"**missed**: {failures}" if failures else "met",
        ]
