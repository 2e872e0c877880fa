import sys

import pytest

from wingline.errors import WinglineError
from wingline.registry import DEFAULT_PORTS, SERVICES, list_installed_services


@pytest.mark.parametrize("name", SERVICES)
def test_service_settings_default_to_the_registered_ports(name):
    fields = SERVICES[name].load_module().Settings.model_fields
    assert SERVICES[name].port_setting in fields
    for setting in fields.keys() & DEFAULT_PORTS.keys():
        assert fields[setting].default == DEFAULT_PORTS[setting]


def test_trainer_is_listed_only_with_torch(monkeypatch):
    assert list_installed_services() == list(SERVICES)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert list_installed_services() == [name for name in SERVICES if name != "trainer"]


def test_loading_the_trainer_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(WinglineError, match=r"torch is not installed.* 'trainer' extra"):
        SERVICES["trainer"].load_module()
