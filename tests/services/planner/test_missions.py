"""Uploaded files never make the service open another file or address."""

import ctypes
import os
import socket

import numpy as np
import pytest
import rasterio

from wingline.errors import InputError
from wingline.services.planner.missions import MissionsServicer
from wingline.v1.missions_pb2 import MissionFile

IN_OPEN = 0x20
WKT = (
    'GEOGCS["x",DATUM["y",SPHEROID["z",6378137,298]{}],PRIMEM["G",0],UNIT["degree",0.01745329252]]'
)


def inspect(name, content):
    return MissionsServicer().Inspect(MissionFile(name=name, content=content), None)


def make_geotiff(wkt, **options):
    """Return a GeoTIFF with `wkt`, in place of the text that GDAL writes for a long CRS name."""
    crs = WKT.format("").replace('"x"', f'"{"x" * 200}"').replace('"y"', f'"{"y" * 200}"')
    shape = {"width": 2, "height": 2, "count": 1, "dtype": "uint8"}
    georeference = {"crs": crs, "transform": rasterio.Affine(1e-4, 0, 10, 0, -1e-4, 50)}
    with rasterio.MemoryFile() as file:
        with file.open(
            "GTiff", GEOTIFF_KEYS_FLAVOR="ESRI_PE", **shape, **georeference, **options
        ) as tiff:
            tiff.write(np.ones((1, 2, 2), np.uint8))
        content = file.read()
    start = content.index(b"ESRI PE String = ") + 17
    size = content.index(b"|", start) - start
    assert len(wkt) <= size
    return content[:start] + wkt.ljust(size).encode() + content[start + size :]


@pytest.fixture
def watched_path(tmp_path):
    """Yield a file's path, and fail the test if the file is opened."""
    (path := tmp_path / "bait.tif").write_bytes(make_geotiff(WKT.format("")))
    libc = ctypes.CDLL(None)
    watch = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(watch, bytes(path), IN_OPEN) >= 0
    yield path
    with pytest.raises(BlockingIOError):
        os.read(watch, 4096)
    os.close(watch)


@pytest.mark.parametrize("options", [{}, {"BIGTIFF": "YES", "ENDIANNESS": "BIG"}])
def test_a_coordinate_system_cannot_name_a_file(watched_path, options):
    assert inspect(
        "a.tif", make_geotiff(WKT.format("").replace('"x"', '"S/05 / x"'), **options)
    ).geojson
    for path in (watched_path, f"{'../' * 12}{watched_path}"):
        with pytest.raises(InputError, match="refers to another file"):
            inspect(
                "a.tif", make_geotiff(WKT.format(f',EXTENSION["PROJ4_GRIDS","{path}"]'), **options)
            )


def test_names_and_links_in_files_are_never_followed(watched_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (
            watched_path,
            f"/vsicurl/http://127.0.0.1:{listener.getsockname()[1]}/a.tif",
        ):
            source = f"<SimpleSource><SourceFilename>{target}</SourceFilename></SimpleSource>"
            band = f"<VRTRasterBand>{source}</VRTRasterBand>"
            vrt = f'<VRTDataset rasterXSize="2" rasterYSize="2">{band}</VRTDataset>'
            link = f"<kml><NetworkLink><Link><href>{target}</href></Link></NetworkLink></kml>"
            entity = f'<!DOCTYPE k [<!ENTITY a SYSTEM "{target}">]><kml>&a;</kml>'
            for content in (vrt, f"II*\0{vrt}", link, entity, ""):
                for name in ("a.tif", "N50E010.hgt", str(target)):
                    with pytest.raises(InputError):
                        inspect(name, content.encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
