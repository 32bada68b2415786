"""The Python names that the manual gives to other programs, used as such a program would."""

import inspect
import json

import pytest

from core.base.errors import RollcallError
from core.config.settings import Settings
from core.kube.api import Api
from core.model import record
from exporter.main import run
from handler.app import create_app
from rollcall.cli import main


def test_they_work_as_they_did_in_0_2_0(tmp_path, receiver, monkeypatch, capsys):
    config = {
        "clusters": [{"name": "one", "cluster": {"server": receiver.url}}],
        "contexts": [{"name": "one", "context": {"cluster": "one"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    settings = Settings(kubeconfig=str(tmp_path / "config"), context="one")

    app = create_app(settings, Api.connect(settings))
    assert app.test_client().get("/readyz").status_code == 200

    with pytest.raises(RollcallError, match="no kubeconfig"):
        Api.connect(Settings(kubeconfig=str(tmp_path / "missing")))

    text = json.dumps({"v": 1, "uid": "u", "serial": 1, "rolls": 2})
    assert (record.read(text, "u").rolls, record.read(None, "u")) == (2, None)

    # It runs until it is stopped, as in every test that launches an exporter.
    names = ["settings", "api", "sink_url", "listener", "stop", "published"]
    assert list(inspect.signature(run).bind(*names).arguments) == names

    monkeypatch.setattr("sys.argv", ["rollcall", "--version"])
    with pytest.raises(SystemExit):
        main()
    assert capsys.readouterr().out.startswith("rollcall 0.")
