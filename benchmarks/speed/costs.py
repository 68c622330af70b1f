"""What one command costs, run as a process of its own."""

import os
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass

SCRIPTS = sysconfig.get_path("scripts")
OUR_SECONDS = 300

Goal = tuple[str, float, float]  # what is measured, its value, and the most that it may be


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float
    failure: str = ""

    def get(self, field: str) -> float:
        """NaN after a failure, which meets no goal."""
        return float("nan") if self.failure else float(getattr(self, field))

    def __str__(self) -> str:
        return self.failure or f"{self.wall:.2f} / {self.cpu:.2f} / {self.megabytes:.0f}"


def run_once(command: list[str], limit: float = OUR_SECONDS, codes: Collection[int] = (0,)) -> Cost:
    # Installed packages have their bytecode, and a checkout must be allowed its own.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["PATH"] = SCRIPTS
    start = time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
    )
    timer = threading.Timer(limit, process.kill)
    timer.start()
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - start
    timer.cancel()
    code = process.returncode = os.waitstatus_to_exitcode(status)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    failure = "" if code in codes else f"exit {code}"
    failure = f"over {limit} s / {megabytes:.0f}" if wall > limit else failure
    return Cost(wall, usage.ru_utime + usage.ru_stime, megabytes, failure)


def generate(module: str, *arguments: object) -> None:
    command = [sys.executable, "-m", f"benchmarks.stress.{module}", *map(str, arguments)]
    subprocess.run(command, check=True)


def print_table(rows: list[list[str]]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(row), "|")
    print(flush=True)
