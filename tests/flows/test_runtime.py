"""What a command finds out about its machine before it starts anything."""

import subprocess
import sys

import pytest

from tests.processes import environment_for

URL = "http://127.0.0.1:9/api"
ASKING = (
    "import sys; from sta_tasks.engine.tracking import has_server as has; "
    "print(has(), 'prefect' in sys.modules)"
)
PROFILE = f'active = "own"\n[profiles.own]\nPREFECT_API_URL = "{URL}"'


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("notes.txt", URL, "False False"),
        ("pyproject.toml", '[project]\ndependencies = ["numpy"]', "False False"),
        ("pyproject.toml", f'[tool]\nprefect.api.url = "{URL}"', "True True"),
        ("prefect.toml", f'api.url = "{URL}"', "True True"),
        ("prefect/profiles.toml", PROFILE, "True True"),
    ],
)
def test_prefect_is_imported_only_where_it_may_have_a_server(tmp_path, name, text, expected):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    command, variables = [sys.executable, "-c", ASKING], environment_for(tmp_path)
    assert (
        subprocess.check_output(command, cwd=tmp_path, env=variables, text=True) == f"{expected}\n"
    )
