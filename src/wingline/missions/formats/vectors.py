"""Read Shapefile and GeoPackage, through GDAL.

GDAL has drivers that open the files and URLs that a dataset names. It is therefore given copies
under fixed names in an empty directory, in a form that only the intended driver accepts.
"""

import math
import sqlite3
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyogrio
import pyogrio.errors
import pyogrio.raw
import shapely

from wingline.errors import InputError
from wingline.files import decode_text
from wingline.missions.formats import crs, features
from wingline.missions.formats.parsing import SHAPEFILE_MAGIC, check_count_limit, format_name_counts
from wingline.missions.formats.tags import normalize_tags
from wingline.missions.model import FileContents, UnknownFact

MAX_FEATURES = 2_000_000
MAX_LAYERS = 200
_UNDEFINED_CRS_PREFIX = "undefined"  # GeoPackage's placeholder systems.


def read_shapefile(
    name: str, content: bytes, sidecars: Mapping[str, bytes], is_map: bool
) -> FileContents:
    """Read a Shapefile. `sidecars` maps a lower-case suffix to that file's content."""
    # The leading NUL bytes keep every text-based driver from opening the file.
    if not content.startswith(SHAPEFILE_MAGIC):
        raise InputError("the file is not a Shapefile")
    declared_size = 2 * int.from_bytes(content[24:28])
    if len(content) < declared_size:
        raise InputError(f"the file is truncated: {len(content):,} of {declared_size:,} bytes")
    if missing := [suffix for suffix in (".shx", ".dbf") if suffix not in sidecars]:
        raise InputError(
            f"the Shapefile lacks its {' and '.join(missing)}: keep its .shp, .shx, .dbf and .prj "
            "together, or zip them"
        )
    reader = _LayerReader(FileContents(name, "Shapefile"))
    with _create_gdal_directory("Shapefile") as directory:
        for suffix, data in {**sidecars, ".shp": content}.items():
            if suffix in (".shp", ".shx", ".dbf", ".cpg"):
                (directory / f"layer{suffix}").write_bytes(data)
        definition = decode_text(sidecars.get(".prj", b"")).strip()
        reader.read_layer(str(directory / "layer.shp"), None, PurePath(name).stem, definition)
    return reader.build_contents(is_map)


def read_geopackage(name: str, content: bytes, is_map: bool) -> FileContents:
    reader = _LayerReader(FileContents(name, "GeoPackage"))
    with _create_gdal_directory("GeoPackage") as directory:
        path = directory / "layers.gpkg"
        path.write_bytes(content)
        layers, unread_layers = _list_geopackage_layers(path)
        if not layers:
            hint = ": export rasters as GeoTIFF, and views as tables" if unread_layers else ""
            raise InputError(f"the GeoPackage has no feature table{hint}")
        for layer in layers:
            reader.read_layer(f'GPKG:"{path}"', layer, layer)  # The prefix selects the driver.
    if names := format_name_counts(unread_layers):
        description = f"these raster layers and views are not read: {names}"
        reader.contents.unknowns.append(UnknownFact(description))
    return reader.build_contents(is_map)


@contextmanager
def _create_gdal_directory(format_name: str) -> Iterator[Path]:
    """Yield a temporary directory, and convert GDAL's errors in the block to `InputError`."""
    try:
        with TemporaryDirectory() as directory, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield Path(directory)
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        sqlite3.DatabaseError,
        UnicodeError,
    ) as error:
        reason = str(error).replace(directory, "")
        raise InputError(f"the file is a damaged {format_name}: {reason:.200}") from error


def _list_geopackage_layers(path: Path) -> tuple[list[str], list[str]]:
    """Return the plain feature tables, and the other layers. Views and virtual tables run SQL."""
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        entries = database.execute(
            "SELECT lower(name), rootpage FROM sqlite_master WHERE type IN ('table', 'view')"
        ).fetchall()
        tables = {table for table, root_page in entries if root_page}
        derived = [str(table) for table, root_page in entries if not root_page]
        if "gpkg_contents" not in tables or any(name.startswith("gpkg") for name in derived):
            raise InputError("the file is an SQLite database, but not a GeoPackage")
        crs_rows = database.execute("SELECT * FROM gpkg_spatial_ref_sys")
        columns = [column[0].lower() for column in crs_rows.description]
        for row in crs_rows:
            for column, value in zip(columns, row, strict=True):
                if column.startswith("definition"):
                    crs.reject_file_references(str(value))
        layers = database.execute(
            "SELECT CAST(table_name AS TEXT), data_type FROM gpkg_contents "
            "WHERE data_type != 'attributes' AND table_name IS NOT NULL"
        ).fetchall()
    check_count_limit(len(layers), MAX_LAYERS, "layers")
    readable = [t for t, data_type in layers if data_type == "features" and t.lower() in tables]
    return readable, [table for table, _ in layers if table not in readable]


class _LayerReader:
    def __init__(self, contents: FileContents) -> None:
        self.contents = contents
        self._features: list[features.MapFeature] = []
        self._empty_names: list[str] = []

    def read_layer(
        self, path: str, layer: str | None, layer_name: str, crs_definition: str = ""
    ) -> None:
        info = pyogrio.read_info(path, layer=layer)
        check_count_limit(len(self._features) + info["features"], MAX_FEATURES, "features")
        metadata, _, wkb, columns = pyogrio.raw.read(
            path, layer=layer, force_2d=True, datetime_as_string=True
        )
        if wkb is None:
            raise InputError(f"layer {layer_name} has no geometry")
        shapes = self._convert_to_wgs84(
            shapely.from_wkb(wkb, on_invalid="fix"), crs_definition or metadata["crs"], layer_name
        )
        shapes[shapely.is_empty(shapes)] = None
        is_area = np.isin(shapely.get_type_id(shapes), (3, 6))  # Polygon, MultiPolygon.
        shapes[is_area] = features.repair_areas(shapes[is_area])
        fields = metadata["fields"].tolist()
        rows = zip(shapes, is_area.tolist(), *(column.tolist() for column in columns), strict=True)
        for index, (shape, is_polygonal, *values) in enumerate(rows, 1):
            tags = normalize_tags(dict(zip(fields, map(_replace_nan, values), strict=True)))
            label = features.get_feature_name(tags, f"{layer_name} {index}")
            if shape is None:
                self._empty_names.append(label)
            else:
                parts = [shape] if is_polygonal else _split_collection(shape)
                self._features += [features.MapFeature(label, p, tags, layer_name) for p in parts]

    def _convert_to_wgs84(self, shapes: Any, definition: str | None, layer_name: str) -> Any:
        layer_crs = crs.parse_crs(definition) if definition else None
        if layer_crs and not layer_crs.name.lower().startswith(_UNDEFINED_CRS_PREFIX):
            to_wgs84 = crs.build_transformer(layer_crs, crs.WGS84)
            return shapely.transform(shapes, lambda xy: features.convert_to_degrees(xy, to_wgs84))
        if not (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
            raise InputError(
                f"layer {layer_name} has no coordinate system (a Shapefile's .prj), and its "
                "coordinates are not degrees"
            )
        self.contents.warnings.append(f"layer {layer_name} has no coordinate system: WGS84 is used")
        return shapes

    def build_contents(self, is_map: bool) -> FileContents:
        features.add_features(self.contents, self._features, is_map)
        features.report_missing_geometry(self.contents, self._empty_names, is_map)
        return self.contents


def _replace_nan(value: Any) -> Any:
    """Return None for NaN, which is how GDAL reports a null number."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _split_collection(shape: Any) -> list[Any]:
    """Split any geometry into points, lines and valid polygons."""
    if isinstance(shape, shapely.Polygon):
        return features.repair_areas(np.array([shape]))
    if isinstance(shape, shapely.Point | shapely.LineString):
        return [shape]
    return [leaf for part in shape.geoms if not part.is_empty for leaf in _split_collection(part)]
