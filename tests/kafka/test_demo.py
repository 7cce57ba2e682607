import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.kafka
def test_the_demo_ends_with_no_lag_and_paths_that_agree():
    command = [sys.executable, "-m", "scripts.demo_kafka", "--rows", "3000"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert "2,994 | 0 0 0 0 | 0 0 0 0" in " ".join(output.split())
    assert "The paths agree" in output
