import argparse
import json
import subprocess
import sys
from importlib import import_module
from typing import Any

SPEED = (
    *("commands", "starts", "predict", "step", "frames", "ingest", "memory", "zones"),
    *("affordances", "evaluate", "fusion", "overlap"),
)
# These take hours, so `all` leaves them out.
LONG = ("scene", "operations")
ACCURACY = ("hands", "ablation", "light", "modules", "decoding")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", choices=[*SPEED, *LONG, *ACCURACY, "all"])
    parser.add_argument("cases", nargs="*", help="for a benchmark that offers a choice")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if arguments.name == "all":
        result = {name: _apart(name) for name in SPEED}
    else:
        kind = "accuracy" if arguments.name in ACCURACY else "speed"
        result = import_module(f"benchmarks.{kind}.{arguments.name}").run(*arguments.cases)
    print(json.dumps(result, indent=None if arguments.json else 2))


def _apart(name: str) -> Any:
    """In a process of its own, so that no benchmark has another's memory or threads."""
    command = [sys.executable, "-m", "benchmarks", name, *["all"] * (name == "predict"), "--json"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(name, printed, end="", file=sys.stderr)
    return json.loads(printed)


if __name__ == "__main__":
    main()
