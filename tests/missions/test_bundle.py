import json

import pytest

from wingline.errors import InputError, WinglineError
from wingline.missions.bundle import FlightBundle


def make_bundle(*names):
    report = json.dumps({"files": names}).encode()
    return FlightBundle({**dict.fromkeys(names, str(len(names)).encode()), "report.json": report})


def test_a_failed_save_leaves_existing_files_unchanged(tmp_path):
    make_bundle("drone-1.plan").save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / "drone-2.plan").mkdir()
    with pytest.raises(InputError, match=r"folder|directory"):
        make_bundle("drone-1.plan", "drone-2.plan").save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_a_smaller_flight_removes_only_the_missions_that_it_replaces(tmp_path):
    make_bundle("drone-1.plan", "drone-2.plan").save(tmp_path)
    (tmp_path / "drone-9.plan").write_text("the pilot's own")
    make_bundle("drone-1.plan").save(tmp_path)
    assert {path.stem for path in tmp_path.iterdir()} == {"drone-1", "drone-9", "report"}


def test_a_flight_of_fewer_sorties_removes_the_others(tmp_path):
    make_bundle("sortie-1/drone-1.plan", "sortie-2/drone-1.plan").save(tmp_path)
    make_bundle("drone-1.plan").save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"drone-1.plan", "report.json"}


def test_a_file_name_outside_the_directory_is_rejected():
    with pytest.raises(WinglineError, match="not the name"):
        FlightBundle({"../drone-1.plan": b""})
