import subprocess
import sys
from pathlib import Path


def test_a_short_round_of_faults_loses_and_changes_nothing():
    command = [sys.executable, "-m", "tools.faults", "--count", "13", "--seed", "1"]
    formats = ["--format", "megatron", "--format", "parquet", "--format", "nemo-tar"]
    result = subprocess.run(
        command + formats, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0 and "13 faults, 0 failed" in result.stdout, result.stdout + result.stderr
