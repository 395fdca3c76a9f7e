"""Starts the example job, traces it while it runs, and stops it."""

import subprocess
import sys
from pathlib import Path

print("Starting examples/train.py...", flush=True)
with subprocess.Popen([sys.executable, Path(__file__).with_name("train.py")], stdout=subprocess.PIPE, text=True) as job:
    try:
        if not (first_report := job.stdout.readline()):
            sys.exit("The example job did not start.")
        print(first_report, end="")
        for command in "ps", "trace":
            print(f"\n$ gputap {command} {job.pid}", flush=True)
            status = subprocess.run([sys.executable, "-m", "gputap", command, str(job.pid)]).returncode
    finally:
        job.terminate()
sys.exit(status)
