"""Shapefiles and GeoPackages, and the guards against GDAL opening other files."""

import sqlite3
from contextlib import closing

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely

from wingline.errors import InputError
from wingline.missions.formats import parse_file, parse_files, read_file, read_files
from wingline.missions.sidecars import pack_archive

UTM_PRJ = pyproj.CRS(25832).to_wkt("WKT1_ESRI")
GRID_HEADER = (
    "ncols 2\nnrows 2\nxllcorner 565000\nyllcorner 5984000\ncellsize 20\nNODATA_value -9999\n"
)
TOWER_UTM = shapely.box(500000, 6000000, 500020, 6000020)


def write_layer(path, shapes, crs="EPSG:25832", layer=None, **columns):
    values = [
        np.array(column, None if key == "height" else object) for key, column in columns.items()
    ]
    options = {"crs": crs, "layer": layer, "geometry_type": shapes[0].geom_type}
    pyogrio.raw.write(str(path), shapely.to_wkb(shapes), values, list(columns), **options)
    return path


@pytest.fixture
def shapefile(tmp_path):
    return write_layer(tmp_path / "a.shp", [TOWER_UTM] * 2, name=["Türm", "B"], height=[80, np.nan])


def load_siblings(path):
    return {sibling.name: sibling.read_bytes() for sibling in sorted(path.parent.iterdir())}


def test_shapefile_is_equal_from_paths_contents_and_archives(shapefile):
    members = load_siblings(shapefile)
    nested = {f"export/{name.upper()}": content for name, content in members.items()}
    for [contents] in (
        read_files([shapefile]),
        read_files([], sorted(shapefile.parent.iterdir())),
        parse_files(members.items()),
        parse_files([("a.zip", pack_archive(nested))]),
    ):
        assert [(b.name, b.height_m) for b in contents.buildings] == [("Türm", 80), ("B", None)]
        assert contents.buildings[0].shape.bounds[:2] == pytest.approx((9, 54.148), abs=1e-3)


@pytest.mark.parametrize(
    ("suffix", "reason"),
    [(".prj", "not degrees"), (".dbf", r"lacks its \.dbf"), (".shx", r"lacks its \.shx")],
)
def test_missing_sidecar_is_reported(shapefile, suffix, reason):
    shapefile.with_suffix(suffix).unlink()
    with pytest.raises(InputError, match=reason):
        read_file(shapefile)


@pytest.mark.parametrize("suffix", [".shp", ".shx", ".dbf"])
def test_truncated_shapefile_is_rejected(shapefile, suffix):
    path = shapefile.with_suffix(suffix)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"damaged|truncated"):
        read_file(shapefile)


def test_every_layer_of_a_geopackage_is_read_in_its_own_crs(tmp_path):
    path = write_layer(tmp_path / "a.gpkg", [TOWER_UTM], layer="houses", height=[9.0])
    write_layer(path, [shapely.Point(10, 54)], "EPSG:4326", "masts", name=["M1"])
    write_layer(path, [shapely.box(1e6, 7e6, 1.001e6, 7.001e6)], "EPSG:3857", "no_fly", name=["Z"])
    write_layer(
        path, [shapely.LineString([(10, 54), (10.1, 54)])], "EPSG:4326", "roads", name=["R"]
    )
    contents = read_file(path, is_map=True)
    assert [b.category for b in contents.buildings] == ["building", "mast"]
    assert contents.zones[0].volumes[0].shape.bounds[0] == pytest.approx(8.983, abs=1e-3)
    assert not contents.unknowns


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_geopackage_views_are_not_evaluated(tmp_path):
    path = write_layer(tmp_path / "a.gpkg", [TOWER_UTM], layer="houses", height=[9.0])
    execute_sql(
        path,
        "CREATE VIEW tall AS SELECT * FROM houses;"
        "INSERT INTO gpkg_contents (table_name, data_type) VALUES ('tall', 'features')",
    )
    contents = read_file(path)
    assert len(contents.buildings) == 1 and "tall" in contents.unknowns[0].description


def test_crs_that_refers_to_a_file_is_rejected(shapefile, tmp_path):
    definition = UTM_PRJ[:-1] + f',EXTENSION["PROJ4","+init={tmp_path}/other:1"]]'
    shapefile.with_suffix(".prj").write_text(definition)
    geopackage = write_layer(tmp_path / "b.gpkg", [TOWER_UTM], height=[9.0])
    execute_sql(geopackage, f"UPDATE gpkg_spatial_ref_sys SET definition = '{definition}'")
    (grid := tmp_path / "a.asc").write_text(GRID_HEADER + "1 2\n3 4\n")
    for path in (shapefile, geopackage, grid):
        with pytest.raises(InputError, match="refers to another file"):
            read_file(path)


@pytest.mark.parametrize("magic", [b"", b"\0\0\x27\x0a", b"SQLite format 3\0"])
@pytest.mark.parametrize("name", ["b.shp", "b.gpkg"])
def test_virtual_dataset_is_not_opened(shapefile, magic, name):
    layer = f'<OGRVRTLayer name="a"><SrcDataSource>{shapefile}</SrcDataSource></OGRVRTLayer>'
    members = {name: magic + f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>".encode()}
    with pytest.raises(InputError):
        parse_file("b.zip", pack_archive(members | {"b.shx": b"", "b.dbf": b""}))


def test_unread_member_of_an_archive_is_unknown(shapefile):
    contents = parse_file("a.zip", pack_archive(load_siblings(shapefile) | {"zones.gml": b""}))
    assert "zones.gml" in contents.unknowns[0].description
