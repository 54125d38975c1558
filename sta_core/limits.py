"""The largest inputs that are read. Each lies above the real datasets; see docs/datasets.md."""

SETTINGS_BYTES = 2**20
SETTING_INTEGER = 2**32
JSON_BYTES = 2**30
NARRATION_BYTES = 16 * 2**30
TABLE_BYTES = 2**29
TABLE_ROWS = 5_000_000
PICKLE_BYTES = 2**27
PICKLE_RECORDS = 500_000
SUBMISSION_BYTES = 8 * 2**30
SUBMISSION_FAULTS = 100_000
IMAGE_BYTES = 2**28
CHECKPOINT_BYTES = 16 * 2**30
JSON_DEPTH = 200  # pydantic's own, which the streaming reader matches
POSE_BYTES = 2**32
SCENE_FRAMES = 50_000
