"""Print each new target that a drone finds, until Ctrl-C: python detections.py [HOST:PORT]"""

import sys
from contextlib import suppress

import wingline
from wingline.client.detector import DetectorClient


def main(address="127.0.0.1"):
    seen_track_ids = set()
    with DetectorClient(address) as detector:
        for frame in detector.detections():
            for box in frame.detections:
                if box.track_id not in seen_track_ids:
                    seen_track_ids.add(box.track_id)
                    position = f"({box.left_px:.0f}, {box.top_px:.0f}) px"
                    print(f"target {box.track_id}: {box.class_name} at {position}", flush=True)


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            main(*sys.argv[1:])
    except wingline.WinglineError as error:
        sys.exit(str(error))
