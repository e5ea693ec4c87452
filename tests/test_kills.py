"""The short form of benchmarks/kills.py."""

import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "kills"), [("single", 4), ("zero2", 2)])
def test_a_run_that_is_killed_again_and_again_ends_bit_equal(engine, kills):
    command = [sys.executable, ROOT / "benchmarks/kills.py", "--engines", engine, "--kills", str(kills)]
    output = subprocess.check_output(command, text=True, timeout=400)
    assert f"{engine}: {kills} kills" in output
    assert "weights bit-equal: True" in output
