import argparse
import json
from importlib import import_module

NAMES = (
    "commands",
    "predict",
    "step",
    "frames",
    "ingest",
    "memory",
    "zones",
    "affordances",
    "hands",
    "evaluate",
    "fusion",
)
# These train on the generated world for hours, so `all` leaves them out.
STUDIES = ("ablation", "light", "modules", "decoding", "scene", "operations")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", choices=[*NAMES, *STUDIES, "all"])
    parser.add_argument("cases", nargs="*", help="for a benchmark that offers a choice")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    names = NAMES if arguments.name == "all" else [arguments.name]
    results = {name: import_module(f"benchmarks.{name}").run(*arguments.cases) for name in names}
    result = results.get(arguments.name, results)
    print(json.dumps(result, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
