"""The installed plugin in a project of its own, with nothing on PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PRODUCTION = Path(__file__).parents[3] / "examples/pytest/definitions.json"

INI = """
[pytest]
leveret_flags = --reported-version 3.13.0
leveret_definitions = exported.json
leveret_user = checkout
leveret_password = secret
leveret_vhost = shop
"""

TESTS = """
import pytest

def test_ini(broker):
    assert (broker.user, broker.password, broker.vhost) == ("checkout", "secret", "shop")
    assert broker.api("GET", "overview")["rabbitmq_version"] == "3.13.0"
    broker.wait_for_depth("orders", 0)

@pytest.mark.leveret("--data-dir", "data", user="ops", vhost="shop")
class TestMarkers:
    @pytest.mark.leveret(vhost="billing")
    def test_nearest_wins_and_flags_add_up(self, broker):
        assert (broker.user, broker.vhost) == ("ops", "billing")
        assert broker.api("GET", "overview")["rabbitmq_version"] == "3.13.0"
        broker.inject("crash")
        broker.wait_for_depth("invoices", 0)

@pytest.mark.leveret("--in-memory", definitions=None, user=None, password=None, vhost=None)
def test_marker_undoes_the_ini(broker):
    assert broker.url.startswith("amqp://guest:guest@")
"""


def test_ini_options_and_markers(tmp_path: Path) -> None:
    shutil.copy(PRODUCTION, tmp_path / "exported.json")
    (tmp_path / "pytest.ini").write_text(INI)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_app.py").write_text(TESTS)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers", "--strict-config", "-Werror"],
        cwd=tmp_path / "tests",
        env={**os.environ, "PATH": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0 and "3 passed" in result.stdout, result.stdout + result.stderr
    assert not (tmp_path / "tests/leveret-data").exists()
