"""The probe beside iperf3 on a shaped link. As root: `python -m benchmarks.link.probe`."""

import argparse
import json

from benchmarks.link.testbed import DRONE_HOST, WINGLINE_COMMAND, open_testbed


def run_iperf3(testbed, udp_bps, uplink, seconds):
    options = ["--udp", "--bitrate", udp_bps, "--length", 1200] if udp_bps else []
    options += [] if uplink else ["--reverse"]
    output = testbed.run_command(
        "ground", ["iperf3", "--client", DRONE_HOST, "--json", "--time", seconds, *options]
    )
    return json.loads(output)["end"]["sum_received"]["bits_per_second"]


def run_probe(testbed, udp_bps, uplink, seconds):
    options = ["--udp", "--bitrate", udp_bps] if udp_bps else []
    options += ["--direction", "up" if uplink else "down", "--duration", seconds, "--json"]
    return json.loads(
        testbed.run_command("ground", [*WINGLINE_COMMAND, "probe", DRONE_HOST, *options])
    )


def sample_estimates(testbed):
    """Return the range of five running estimates, which count UDP payload bytes."""
    process = testbed.start_process(
        "ground", [*WINGLINE_COMMAND, "probe", DRONE_HOST, "--watch", "--json"]
    )
    estimates = [json.loads(process.stdout.readline())["capacity_bps"] for _ in range(5)]
    process.terminate()
    return f"{min(estimates) / 1e6:.3f} to {max(estimates) / 1e6:.3f} Mbit/s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mbit", type=float, nargs="+", default=[0.4, 4, 40])
    parser.add_argument("--seconds", type=int, default=10)
    arguments = parser.parse_args()
    with open_testbed() as testbed:
        testbed.start_services("bandwidth-probe")
        testbed.start_process("drone", "iperf3 --server --forceflush", "listening")
        print("link Mbit/s  test      iperf3   probe  difference  probe's loss")
        for mbit in arguments.mbit:
            testbed.set_rate_limit(mbit * 1e6, queue_bytes=max(32_000, round(mbit * 1e6 / 8 * 0.1)))
            for udp_bps in (0, round(1.5e6 * mbit)):
                for uplink in (False, True):
                    test = (testbed, udp_bps, uplink, arguments.seconds)
                    iperf3_bps, report = run_iperf3(*test), run_probe(*test)
                    probe_bps = report["received_bps"]
                    name = f"{'UDP' if udp_bps else 'TCP'} {'up' if uplink else 'down'}"
                    loss = f"{report['loss_fraction']:.1%}" if udp_bps else ""
                    difference = probe_bps / iperf3_bps - 1
                    columns = f"{iperf3_bps / 1e6:7.3f} {probe_bps / 1e6:7.3f} {difference:+11.1%}"
                    print(f"{mbit:11}  {name:<8} {columns} {loss:>13}", flush=True)
            print(f"{mbit:11}  --watch  {sample_estimates(testbed)}", flush=True)


if __name__ == "__main__":
    main()
