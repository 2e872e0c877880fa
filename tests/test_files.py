import pytest

from tests.support import mount_small_disk
from wingline import InputError
from wingline.errors import WinglineError
from wingline.files import (
    get_cache_directory,
    get_config_directory,
    get_data_directory,
    read_bytes,
    write_atomically,
)


def test_failed_write_preserves_the_previous_file(tmp_path):
    path = tmp_path / "plan.json"
    path.write_text("earlier")
    with pytest.raises(OSError, match="full"), write_atomically(path) as temp_path:
        temp_path.write_text("half")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_write_follows_a_symlink(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with write_atomically(tmp_path / "link") as temp_path:
        temp_path.write_text("new")
    assert (tmp_path / "real").read_text() == "new"


def test_oversized_file_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(bytes(2**20 + 1))
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        read_bytes(tmp_path / "big", limit_mb=1)


def test_full_disk_is_reported_and_is_not_an_input_error(tmp_path):
    with mount_small_disk(tmp_path, size_mb=1) as fill_disk:
        (path := tmp_path / "plan.json").write_text("earlier")
        fill_disk()
        with pytest.raises(WinglineError) as raised, write_atomically(path) as temp_path:
            temp_path.write_text("new")
        assert str(raised.value) == f"cannot write {path}: No space left on device"
        assert raised.value.exit_status == 1
        assert [file.read_text() for file in tmp_path.glob("*.json")] == ["earlier"]


@pytest.mark.parametrize(
    ("get_directory", "variable", "default"),
    [
        (lambda: get_data_directory("a").parent, "XDG_DATA_HOME", ".local/share"),
        (lambda: get_cache_directory("a").parent, "XDG_CACHE_HOME", ".cache"),
        (get_config_directory, "XDG_CONFIG_HOME", ".config"),
    ],
)
@pytest.mark.parametrize("is_set", [True, False])
def test_directories_follow_xdg(monkeypatch, tmp_path, get_directory, variable, default, is_set):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path / "custom") if is_set else "")
    assert get_directory() == tmp_path / ("custom" if is_set else default) / "wingline"
    assert not get_directory().exists()
