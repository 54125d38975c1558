import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from benchmarks.scene_files import RATE, write_film
from sta_core.encoders.dual import image_text_encoder
from sta_core.scenes.clap import Clap
from sta_core.scenes.encoders import embed_soundtrack, embed_texts
from sta_core.scenes.soundtrack import lack_of_sound, windows
from tests.helpers import SHARED, needs_shared
from tests.scenes.tiny import LAYERS, save_clap, tokenizer

TEXTS = ["water", "a pan is scraped with a spoon"]


def clip(path, sound, delay=0):
    write_film(path, np.zeros((40, 16, 16, 3), np.uint8), 10, sound, delay)
    return str(path)


@pytest.mark.parametrize("delay", [0, 0.5])
def test_a_window_is_centred_on_its_frame_and_silent_past_the_track(tmp_path, delay):
    sound, times = np.linspace(0.1, 0.9, 3 * RATE), np.array([0, 0.1, 2, 3.9, 9])
    track = np.pad(sound, (round((1.25 + delay) * RATE), 20 * RATE))
    found = windows(clip(tmp_path / "a.mkv", sound, delay), times, 2.5, RATE)
    for time, window in zip(times, found, strict=True):
        assert np.allclose(window, track[round(time * RATE) :][: round(2.5 * RATE)], atol=1e-6)


def test_resampling_keeps_a_clicks_time(tmp_path):
    url = clip(tmp_path / "a.mkv", np.eye(1, 3 * RATE, 2 * RATE)[0])
    (window,) = windows(url, np.array([1.5]), 2.5, 48_000)
    assert window.argmax() / 48_000 == pytest.approx(1.75, abs=0.001)


def test_no_track_and_a_silent_one_are_told_apart_from_a_quiet_one(tmp_path):
    quiet = np.r_[np.zeros(3 * RATE), 0.003 * np.sin(np.arange(RATE))]
    assert "no sound track" in lack_of_sound(clip(tmp_path / "a.mkv", None))
    assert "silent" in lack_of_sound(clip(tmp_path / "b.mkv", quiet * 0))
    assert not lack_of_sound(clip(tmp_path / "c.mkv", quiet))


@needs_shared
def test_a_real_stereo_track_is_mixed_down_in_place():
    with av.open(url := str(SHARED / "data/wide-with-audio.mp4")) as container:
        rate = container.streams.audio[0].cctx.rate
        whole = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)]).mean(0)
    (window,) = windows(url, np.array([2.25]), 2.5, rate)
    assert np.corrcoef(window, whole[rate:][: len(window)])[0, 1] > 0.999


@pytest.mark.parametrize("fused", [True, False])
def test_clap_gives_its_models_vectors_whatever_the_batch(tmp_path, fused):
    model, extractor, words = save_clap(tmp_path, fused)
    sweep = 0.5 * np.sin(np.arange(4 * RATE) ** 2 / 30_000)
    url, times, clap = clip(tmp_path / "a.mkv", sweep), np.array([0.5, 3.0]), Clap(str(tmp_path))
    sounds, texts = embed_soundtrack(clap, url, times, 2.5), embed_texts(clap, TEXTS)
    for place, window in enumerate(windows(url, times, 2.5, 48_000)):
        inputs = {**extractor(window, sampling_rate=48_000, return_tensors="pt")}
        inputs |= {"is_longer": torch.tensor([[False]]), **words(TEXTS[place], return_tensors="pt")}
        with torch.no_grad():
            expected = model(**inputs)
        assert sounds[place] == pytest.approx(expected.audio_embeds[0].numpy(), abs=1e-4)
        assert texts[place] == pytest.approx(expected.text_embeds[0].numpy(), abs=1e-4)
    assert np.abs(sounds[0] - sounds[1]).max() > 1e-3


def test_clip_gives_its_models_vectors(tmp_path):
    torch.manual_seed(0)
    words = tokenizer(tmp_path)
    text = {**LAYERS, "vocab_size": len(words), "eos_token_id": words.eos_token_id}
    config = transformers.CLIPConfig(text_config=text, vision_config=LAYERS, projection_dim=8)
    (model := transformers.CLIPModel(config).eval()).save_pretrained(tmp_path)
    picture = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    pixels = transformers.CLIPImageProcessor()(Image.fromarray(picture), return_tensors="pt")
    encoder = image_text_encoder(str(tmp_path))
    with torch.no_grad():
        expected = model(**pixels, **words(TEXTS, padding=True, return_tensors="pt"))
        seen = encoder.embed_clips(torch.from_numpy(picture)[None, None])
        assert torch.allclose(seen, expected.image_embeds, atol=1e-5)
        assert torch.allclose(encoder.embed_texts(TEXTS), expected.text_embeds, atol=1e-5)
