"""What forward error correction would add to retransmission, in simulated time.

python -m benchmarks.link.fec

The code is ideal: any k of a frame's k packets and their parity packets restore the frame.
"""

import math

import numpy as np

from tests.link.radio_model import RadioChannel
from tests.link.simulation import LinkSimulation, SimulatedDrone
from wingline.streaming.srtp_format import PacketFlag, is_rtcp

START_S, END_S = 8, 48


class ParityDrone(SimulatedDrone):
    """Sends `parity_ratio` parity packets for each packet, after the last of each frame."""

    def __init__(self, parity_ratio, *arguments):
        self._parity_ratio, self._parity_credit = parity_ratio, 0.0
        self._seen, self._arrived, self._frame_datagrams = set(), set(), []
        super().__init__(*arguments)

    def _send_video(self, datagram):
        super()._send_video(datagram)
        if is_rtcp(datagram) or datagram in self._seen:
            return
        self._seen.add(datagram)
        self._frame_datagrams.append(datagram)
        if datagram[0] & PacketFlag.LAST:
            group, self._frame_datagrams, arrived_parity = self._frame_datagrams, [], []
            self._parity_credit += self._parity_ratio * len(group)
            while self._parity_credit >= 1:
                self._parity_credit -= 1
                self.datagrams.append((self.simulation.now_s, datagram))
                self._transmit_datagram(
                    self.downlink,
                    datagram,
                    lambda parity: self._decode_group(group, arrived_parity, parity),
                )

    def _receive_video(self, datagram):
        self._arrived.add(datagram)
        super()._receive_video(datagram)

    def _decode_group(self, group, arrived_parity, parity):
        arrived_parity.append(parity)
        missing = [datagram for datagram in group if datagram not in self._arrived]
        for datagram in missing if len(missing) <= len(arrived_parity) else []:
            self._receive_video(datagram)


def main():
    for rate_bps, loss_fraction in ((4e6, 0.1), (4e6, 0.2), (0.5e6, 0.2)):
        for parity_ratio in (0, loss_fraction, 2 * loss_fraction):
            channels = (RadioChannel(rate_bps, loss_fraction=loss_fraction, seed=s) for s in (2, 3))
            drone = ParityDrone(parity_ratio, LinkSimulation(), "drone", *channels)
            drone.simulation.run_until(END_S + 2)
            delays_s = drone.list_delays_s(START_S, END_S)
            video_bps = drone.compute_video_bps(START_S, END_S)
            median_ms, p95_ms = 1e3 * np.percentile(delays_s, [50, 95], method="nearest")
            print(
                f"{rate_bps / 1e6:g} Mbit/s, {loss_fraction:.0%} loss, {parity_ratio:.0%} parity: "
                f"{np.mean(delays_s < math.inf):.1%} intact; median {median_ms:.0f} ms, "
                f"95th percentile {p95_ms:.0f} ms; video {video_bps / 1e3:.0f} kbit/s, "
                f"overhead {drone.compute_wire_bps(START_S, END_S) / video_bps - 1:.0%}"
            )


if __name__ == "__main__":
    main()
