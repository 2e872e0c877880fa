"""A radio channel with no I/O or clock, for the simulated tests and the benchmarks' radio."""

import math
import random
from dataclasses import dataclass, field


@dataclass
class RadioChannel:
    """One first-in, first-out queue for all senders. A lost packet still takes its airtime."""

    rate_bps: float = 4e6
    queue_bytes: int = 64_000
    delay_s: float = 0.03
    jitter_s: float = 0.0
    loss_fraction: float = 0.0
    outage_s: float = 0.0
    outage_period_s: float = 3.0
    seed: int = 0
    _idle_s: float = field(default=-math.inf, init=False)
    _arrival_s: float = field(default=-math.inf, init=False)

    def __post_init__(self):
        self._rng = random.Random(self.seed)

    def get_queue_delay_s(self, now_s):
        return max(self._idle_s - now_s, 0)

    def transmit_packet(self, now_s, size_bytes):
        """Return the packet's arrival time, or None if it is lost."""
        if self.get_queue_delay_s(now_s) * self.rate_bps / 8 > self.queue_bytes:
            return None
        self._idle_s = max(now_s, self._idle_s) + 8 * size_bytes / self.rate_bps
        is_cut = self._idle_s % self.outage_period_s < self.outage_s
        if is_cut or self._rng.random() < self.loss_fraction:
            return None
        arrival_s = self._idle_s + self.delay_s + self._rng.uniform(0, self.jitter_s)
        self._arrival_s = max(self._arrival_s, arrival_s)
        return self._arrival_s
