"""Score sightings against the ground truth.

python -m benchmarks.sightings town [--seconds 60] [--seed 0]
python -m benchmarks.sightings colors CLIP TRUTH.txt
"""

import itertools
from collections import Counter, defaultdict

import av
import click
import cv2
import numpy as np

from wingline.fleet.crops import measure_color_lab
from wingline.fleet.estimates import MAX_COLOR_DISTANCE, Appearance, compute_color_distance
from wingline.fleet.incident import Incident
from wingline.fleet.incident.record_log import RecordLog
from wingline.fleet.search_recorder import SearchRecorder
from wingline.geo import pinhole
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.geo.pose import CameraPose
from wingline.simulation.aerial import AerialCamera
from wingline.simulation.sensors import SensorErrorModel
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.pipeline import Pipeline

TOWN_FRAME = LocalFrame(GeoPoint(54, 10))
START_S, FRAME_RATE_FPS, SPEED_MPS = 1.8e9, 10, 5
STARTS_M = np.array([(30, 0, 45), (16, 14, 45), (16, -14, 45)], float)
ANGLES_DEG = np.array([90, -60, 0])
# A box matches the nearest target within this distance of its centre's true ground position.
MATCH_RADIUS_M = 6.0


class SimulatedDrone:
    """Runs the motion detector and the recorder, and labels each box from the true pose."""

    def __init__(self, number, camera, incident, seed):
        self.name, self.camera, self.incident = f"drone-{number}", camera, incident
        self.start_m, self.errors = STARTS_M[number - 1], SensorErrorModel(3 * seed + number)
        self.pipeline, self.log = Pipeline("motion"), RecordLog(":memory:")
        self.recorder = SearchRecorder(self.log, None)
        self.labels = defaultdict(list)
        incident.add_source(self.log.uid, self.name, number)

    def process_frame(self, time_s):
        position_m = self.start_m + np.array([SPEED_MPS * time_s, 0, 0])
        rotation = pinhole.compute_rotation_matrix(*ANGLES_DEG)
        bgr = self.camera.render(time_s, position_m, rotation)
        detections, errors = self.pipeline.process(bgr, time_s), self.errors.sample_errors(time_s)
        reported_m = position_m + errors[:3]
        point = TOWN_FRAME.to_geo_point(reported_m[:2])
        info = FrameInfo(
            START_S + time_s,
            EncodingMode.LIVE,
            detections,
            pose=CameraPose(*point[:2], reported_m[2], *(ANGLES_DEG + errors[3:])),
            fov_deg=self.camera.fov_deg,
            ground_elevation_m=0,
        )
        self.recorder.observe(info, av.VideoFrame.from_ndarray(bgr, "bgr24"))
        self.label_boxes(time_s, detections, position_m, rotation)

    def forward_records(self):
        cursors = self.incident.log.load_cursors(self.name)
        self.incident.log.write_batch(self.name, self.log.read_changes(cursors, 2**30))

    def label_boxes(self, time_s, detections, position_m, rotation):
        camera, centers_px = self.camera, detections.boxes.reshape(-1, 2, 2).mean(axis=1)
        to_rays = pinhole.compute_pixel_to_ray_matrix(rotation, camera.fov_deg, *camera.size_px)
        rays = pinhole.compute_ray_directions(to_rays, centers_px)
        points_m = position_m[:2] + rays[:, [1, 0]] * position_m[2] / rays[:, 2:]
        targets = camera.get_target_positions_m(time_s, position_m)
        for track_id, point_m in zip(detections.track_ids.tolist(), points_m, strict=True):
            gaps_m = np.linalg.norm(np.array([*targets.values()]) - point_m, axis=1)
            key = [*targets][gaps_m.argmin()] if gaps_m.min() < MATCH_RADIUS_M else None
            self.labels[track_id].append(key)

    def find_target(self, track_id):
        return Counter(self.labels[track_id]).most_common(1)[0][0]


@click.group()
def main():
    pass


@main.command("town")
@click.option("--seconds", default=60)
@click.option("--seed", default=0)
def score_town(seconds, seed):
    """Three drones fly in formation over the simulated town."""
    cv2.setNumThreads(1)
    camera, incident = AerialCamera(seed=seed), Incident(":memory:")
    drones = {f"drone-{n}": SimulatedDrone(n, camera, incident, seed) for n in (1, 2, 3)}
    for index, drone in itertools.product(range(seconds * FRAME_RATE_FPS), drones.values()):
        drone.process_frame(index / FRAME_RATE_FPS)
        drone.forward_records()
    for drone in drones.values():
        drone.recorder.close()
        drone.forward_records()
    print_scores("Forwarded live", incident, drones, camera)
    incident = Incident(":memory:")
    for number, drone in enumerate(drones.values(), 1):
        drone.incident = incident
        incident.add_source(drone.log.uid, drone.name, number)
        drone.forward_records()
    print_scores("Forwarded after the flight", incident, drones, camera)


def print_scores(title, incident, drones, camera):
    by_source = {drone.log.uid: drone for drone in drones.values()}
    targets_by_uid = defaultdict(list)
    for uid, source, track_id in incident.log.database.fetch_rows(
        "SELECT sighting_uid, body ->> 'source', body ->> 'track_id' "
        "FROM reports JOIN records USING (key) WHERE type = 'report'"
    ):
        if key := by_source[source].find_target(track_id):
            targets_by_uid[uid].append(key)
    sightings, errors_m, radii_m = incident.list_sightings(), [], []
    for sighting in sightings:
        if (position := sighting.position) and (keys := targets_by_uid[sighting.uid]):
            point_m = TOWN_FRAME.to_meters([position.longitude_deg, position.latitude_deg])
            targets = camera.get_target_positions_m(
                position.time_s - START_S, np.append(point_m, 50)
            )
            errors_m.append(np.linalg.norm(targets[max(keys, key=keys.count)] - point_m))
            radii_m.append(position.radius_m)
    tracked_keys = [
        {
            key
            for key, count in Counter(itertools.chain(*drone.labels.values())).items()
            if count >= 2 * FRAME_RATE_FPS
        }
        for drone in drones.values()
    ]
    common_keys = set.intersection(*tracked_keys) - {None}
    counts = [sum(key in keys for keys in targets_by_uid.values()) for key in common_keys]
    print(
        f"{title}: {len(sightings)} sightings, {len(sightings) - len(errors_m)} of no target, "
        f"{sum(len(set(keys)) > 1 for keys in targets_by_uid.values())} of two targets; "
        f"{np.less_equal(errors_m, radii_m).sum()} of {len(errors_m)} within their radius; "
        f"median error {np.median(errors_m):.1f} m, radius {np.median(radii_m):.1f} m; "
        f"{counts.count(1)} of {len(counts)} targets that all drones tracked are one sighting"
    )


@main.command("colors")
@click.argument("clip")
@click.argument("truth")
def score_colors(clip, truth):
    """Compare the labelled boxes of a real clip, in frames that are at least 50 apart."""
    rows, samples = np.loadtxt(truth, delimiter=",", usecols=range(6)), []
    rows = rows[rows[:, 0] % 10 == 0]
    with av.open(clip) as container:
        for number, frame in enumerate(container.decode(video=0), 1):
            for _, target_id, x, y, width, height in rows[rows[:, 0] == number]:
                color = measure_color_lab(
                    frame.to_ndarray(format="bgr24"), (x, y, x + width, y + height)
                )
                samples.append((number, target_id, Appearance(*color, 1)))
    distances = defaultdict(list)
    for first, second in itertools.combinations(samples, 2):
        if second[0] - first[0] >= 50:
            distances[first[1] == second[1]].append(compute_color_distance(first[2], second[2]))
    for is_same, values in distances.items():
        fractions = [np.mean(np.greater(values, k * MAX_COLOR_DISTANCE)) for k in (1, 0.5)]
        print(
            f"{'Same' if is_same else 'Different'} target, {len(values)} pairs: colour rejects "
            f"{fractions[0]:.1%}, and {fractions[1]:.1%} at a large radius"
        )


if __name__ == "__main__":
    main()
