"""Small files under the names that the manual's examples give to a user's own."""

import json
import shutil

import av
import numpy as np
import rasterio

from tests.fleet.exports.incidents import populate_incident
from tests.fleet.locate import footage
from tests.fleet.scenes import add_drone, build_overhead_info, record_frames
from tests.release.pages import REPOSITORY_ROOT
from tests.vision.models import draw_square, generate_ground_image, write_model
from wingline.fleet.incident import Incident


def write_user_files(directory):
    for name in ("flight.mp4", "YOUR_CLIP.mp4"):
        _write_clip(directory / name)
    for name in ("yolov10n.onnx", "yolov10s.onnx"):
        write_model(directory / name)
    (directory / "boxes.txt").write_text("1,1,40,60,32,32,1,-1,-1,-1\n")
    (directory / "city_blocks").mkdir()
    for name in ("scene.json", "harbour.json", "city_blocks/1.json"):
        shutil.copy(REPOSITORY_ROOT / "examples" / "scene.json", directory / name)
    for name in ("route.plan", "patrol.plan"):
        shutil.copy(REPOSITORY_ROOT / "examples" / "missions" / "eastbound.plan", directory / name)
    _write_maps(directory)
    _write_incident(directory / "search.incident")
    footage.write_dji_video(directory, footage.Flight())
    footage.write_photos(directory, footage.Flight())
    with Incident(directory / "rehearsal.incident", create=True) as incident:
        populate_incident(incident)
    (directory / "proto").symlink_to(REPOSITORY_ROOT / "proto")


def write_hub_cache(directory):
    """Write a model hub cache that contains the default model."""
    repository = directory / "models--onnx-community--yolov10n"
    for name in ("refs", "snapshots/0/onnx"):
        (repository / name).mkdir(parents=True)
    (repository / "refs/main").write_text("0")
    write_model(repository / "snapshots/0/onnx/model.onnx")


def write_torch_weights(path):
    from wingline.vision.export import import_ultralytics

    import_ultralytics()
    import torch
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel("yolov10n.yaml", nc=2, verbose=False)
    torch.save({"model": network.eval(), "train_args": {}}, path)


def _write_clip(path):
    """Write two seconds of a moving red square, which `write_model`'s network detects."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, width=320, height=192)
        for x in range(40, 120, 4):
            bgr = draw_square(generate_ground_image(320, 192), (x, 60, x + 32, 92))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(bgr, format="bgr24")))
        container.mux(stream.encode())


def _write_incident(path):
    """Write an incident with the sighting 1-1."""
    with Incident(path, create=True) as incident:
        recorder, forward = add_drone(incident, 1)
        record_frames(recorder, build_overhead_info)
        forward()


def _write_maps(directory):
    """Write flat terrain around the examples' home, and a building and a zone by their route."""
    home = json.loads((directory / "route.plan").read_text())["mission"]["plannedHomePosition"]
    latitude_deg, longitude_deg, elevation_m = home

    def build_square(north_deg):
        corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
        ring = [[longitude_deg + x / 3e3, latitude_deg + north_deg + y / 5e3] for x, y in corners]
        return {"type": "Polygon", "coordinates": [ring]}

    building = {"type": "Feature", "geometry": build_square(0.002), "properties": {"height": 20}}
    (directory / "buildings.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": [building]})
    )
    volume = {
        "uomDimensions": "M",
        "lowerLimit": 0,
        "lowerVerticalReference": "AGL",
        "upperLimit": 120,
        "upperVerticalReference": "AGL",
        "horizontalProjection": build_square(-0.003),
    }
    zone = {"identifier": "Z1", "name": "port", "restriction": "PROHIBITED", "geometry": [volume]}
    (directory / "zones.json").write_text(json.dumps({"features": [zone]}))
    transform = rasterio.Affine(0.001, 0, longitude_deg - 0.05, 0, -0.001, latitude_deg + 0.05)
    layout = {"width": 100, "height": 100, "count": 1, "dtype": "float32", "crs": "EPSG:4326"}
    with rasterio.open(directory / "terrain.tif", "w", transform=transform, **layout) as raster:
        raster.write(np.full((1, 100, 100), elevation_m, np.float32))
