"""Find and load pretrained networks. Libraries are imported late: small models never need them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sta_core.errors import StaError

SMALL_FILES = ("*.json", "*.model", "*.txt")
EGOVLP_TOKENIZER = "FacebookAI/roberta-base"


def model_folder(name: str, patterns: Sequence[str] = (*SMALL_FILES, "model*.safetensors")) -> Path:
    """`name` itself if it is a folder, and otherwise the hub's cached copy."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder.resolve()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except (OSError, ValueError) as error:
        raise StaError(
            f"The pretrained model {name} is neither a folder nor to be had from the hub "
            f"({type(error).__name__}). Run `hf download {name}` where the hub can be reached."
        ) from error


def load_pretrained(class_name: str, name: str, unused: str = "", **options: Any) -> Any:
    """A transformers model of that class, from safetensors, with no tensor left at random.

    Only the part named `unused` may be absent.
    """
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, class_name).from_pretrained(
        name,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        dtype="float32",
        **options,
    )
    if missing := sorted(key for key in report["missing_keys"] if key.split(".")[0] != unused):
        kind = type(model).__name__
        raise StaError(f"{name} is not a whole {kind}: it lacks {', '.join(missing[:3])}")
    return model.eval()
