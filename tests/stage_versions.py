"""`make versions`: record the fingerprints of the stages' present code, under their versions."""

import json

from sta_tasks.engine import versions
from sta_tasks.engine.stage import all_stages


def current_table():
    known = json.loads(versions.TABLE.read_text())["stages"]
    stages = {f"{stage.__module__}.{stage.__qualname__}": stage for stage in all_stages()}
    return {
        "source": versions.code_version()["source"],
        "stages": {
            name: {"version": 1, **known.get(name, {}), "fingerprint": versions.fingerprint(stage)}
            for name, stage in sorted(stages.items())
            if name.startswith("sta_tasks.")
        },
    }


if __name__ == "__main__":
    versions.TABLE.write_text(json.dumps(current_table(), indent=1) + "\n")
