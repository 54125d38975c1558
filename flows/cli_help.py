"""Each command: the Python call that it makes, how its result is printed, and its help."""

from typing import Any, NamedTuple


class Command(NamedTuple):
    """`call` is in `sta_flows`, and `prints` is a function of `printing`."""

    call: str
    prints: str
    help: str


GROUPS = {
    "": "Anticipate hand-object interactions in egocentric video.",
    "ingest": "Make a manifest.",
    "scene": "Ask a video where and when an action happens.",
}
COMMANDS = {
    "demo": Command("api:demo", "flow", "Generate a small world, and run every stage on it."),
    "ingest ego4d": Command("cli_calls:ego4d", "manifest", "From Ego4D's annotations."),
    "ingest epic": Command("cli_calls:epic", "manifest", "From EPIC-Kitchens 55 or 100."),
    "ingest videos": Command("cli_calls:videos", "manifest", "From your own videos."),
    "train": Command("api:train", "flow", "Train a model on the train split."),
    "import": Command("cli_calls:import_file", "flow", "Convert released weights, safely."),
    "rebuild": Command("api:rebuild", "flow", "Build the affordance database."),
    "run": Command("api:run", "flow", "Predict a split, and score it if it has labels."),
    "submit": Command("api:submit", "flow", "Predict the test split for the leaderboard."),
    "tune": Command("api:tune", "flow", "Fit fusion on half of val, and score the other half."),
    "report": Command("api:report", "flow", "Write a run's page, or draw it onto a video."),
    "hotspots": Command("api:hotspots", "flow", "Score the forecaster, beside two baselines."),
    "zones": Command("single:zones", "zones", "Group any video's frames by place, and draw them."),
    "hands": Command("single:hands", "hands", "Find hands and objects, and draw them."),
    "doctor": Command("doctor:doctor", "diagnosis", "Fetch models; exit with 1 if anything lacks."),
    "evaluate": Command("cli_calls:evaluate", "scores", "Score a submission or a Parquet file."),
    "check": Command(
        "cli_calls:check", "faults", "List a submission's faults; exit with 1 if any."
    ),
    "settings": Command("cli_calls:settings", "settings", "List every setting and its meaning."),
    "scene build": Command("scene:build", "built_scene", "Prepare a video for search."),
    "scene search": Command("scene:search", "hits", "Find an action's moments, boxes and places."),
    "scene evaluate": Command("scene:evaluate", "accuracies", "Score scenes, and weigh sound."),
    "serve": Command("deployments:serve", "", "Deploy the flows to Prefect, with a schedule."),
    "worker": Command("workers:join", "", "Join a Dask scheduler with this machine."),
    "status": Command("upkeep:status", "status", "Show the progress of a store's runs."),
    "list": Command("upkeep:list_stored", "stored", "List a store's weights, databases and runs."),
    "name": Command("upkeep:name", "output_lines", "Name weights, a database or a run."),
    "gc": Command("upkeep:gc", "garbage", "List the derived files that no kept run needs."),
}
SETTINGS_HELP = "Presets, YAML files and key=value overrides; later ones win."
# By `COMMAND: parameter`, or for every command by the parameter alone. Text is the help.
PARAMETERS: dict[str, Any] = {
    "settings": {"help": SETTINGS_HELP, "metavar": "[SETTINGS]..."},
    "store": "A folder, or an s3:// URL.",
    "manifest": "What `sta ingest` wrote.",
    "name": "A name for the run, and for what it makes or uses.",
    "plan": "Only say what would be computed, and why.",
    "out": "The folder to write.",
    "videos": "The videos' folder, if it is elsewhere.",
    "skip_missing": "Use only the videos that are there, and whole.",
    "ingest ego4d: source": "The download, or one fho_sta_*.json in it.",
    "ingest epic: source": "A folder with the annotation files, at any depth.",
    "edition": "55 or 100, if the folder has both.",
    "ingest videos: source": "A video, or a folder searched at any depth.",
    "every": "Seconds between samples of videos with no labels; 1 without --labels.",
    "labels": "A CSV, Excel or Parquet table.",
    "narrations": "A table of video, time, text.",
    "classes": "A table, or an fho_sta_*.json.",
    "trust_units": "Accept tables that seem to be in other units.",
    "train: model": "staformer, zones, encoder, hands, hotspots or all.",
    "import: model": "egovlp, staformer, zones or database.",
    "import: file": "The authors' checkpoint, or their only_nodes.json.",
    "import: manifest": "For a database.",
    "import: classes": "A clone of the authors' code, for the class names.",
    "verify": "A manifest, to try its uncertain settings on val.",
    "run: out": "Also write the predictions, with names, to this .parquet or .csv.",
    "submit: out": "Also copy it to this .zip or .json.",
    "tune: out": "Also copy the preset to this .yaml.",
    "report: out": "Also copy it to this .html or .mp4.",
    "report: video": "Draw this video's predictions as an MP4.",
    "zones: out": {"help": "The .png to write.", "default": "zones.png"},
    "hands: out": {"help": "The .png to write.", "default": "hands.png"},
    "hands: file": "A video or an image.",
    "hands: every": "Seconds between a video's frames.",
    "doctor: manifest": "Without one, it only fetches the models.",
    "command": {"flag": "--for", "help": "run, submit, rebuild, train or scene."},
    "against": "Other predictions to compare with.",
    "evaluate: classes": "Also print each noun's AP.",
    "version": "The version that it must declare.",
    "scene build: video": "A file, or an id in --manifest.",
    "text": 'An action, such as "wash coffee pot".',
    "sounds": {"flag": "--sound", "help": 'How it sounds, such as "running water". Repeatable.'},
    "scene search: out": {"help": "The .png to write.", "default": "search.png"},
    "scene evaluate: settings": {"flag": "--set", "help": "A YAML file or key=value. Repeatable."},
    "cron": "When to run, in UTC.",
    "serve: name": "The deployments' name in Prefect.",
    "serve: out": "Also write each run's predictions to this .parquet or .csv.",
    "address": "The Dask scheduler's.",
    "last": {"help": "How many ended runs to show.", "min": 0},
    "name: name": "The name to give, or to move.",
    "source": "Another name, a run's id, a file's key or a URL.",
    "only": "Name only this model, or the database.",
    "keep": "Different runs of each command to keep.",
    "delete": "Remove what it lists.",
}
