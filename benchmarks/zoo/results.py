"""results.jsonl: a line whenever a job learns something. The last line of a job counts."""

import json
from pathlib import Path
from typing import Any

Result = dict[str, Any]
Results = dict[tuple[str, str], Result]  # by export and job


def add_result(folder: Path, name: str, job: str, result: Result) -> None:
    # One unbuffered write, since many processes append.
    with (folder / "results.jsonl").open("ab", buffering=0) as file:
        file.write(json.dumps({"name": name, "job": job, **result}).encode() + b"\n")


def read_results(folder: Path) -> Results:
    path, results = folder / "results.jsonl", {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            result = json.loads(line)
        except ValueError:  # Its writer was killed, or is still writing.
            continue
        results[result.pop("name"), result.pop("job")] = result
    return results
