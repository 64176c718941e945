"""Greedy decoding and vocabularies, against transformers and tokenizers."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tokenizers
import torch
import transformers as hf
from huggingface_hub import snapshot_download

import snugfit
from support import fastconformer as fc
from support import seeded_recognizers as seeded
from support import speech_corpora
from support.cli import refusal, report, run
from support.real_inputs import speech_windows

pytestmark = pytest.mark.linux  # the speech comes from Debian's packages

SPEECH = "--inputs", "speech"
FORMS = {
    "checkpoint": None,
    "onnx": ["--format", "onnx"],
    "mnn": ["--format", "mnn"],
    "mlpackage": ["--format", "mlpackage", "--precision", "float32"],
    "sherpa-onnx": ["--layout", "sherpa-onnx", "--format", "onnx"],
    "fluidaudio": ["--layout", "fluidaudio", "--format", "mlpackage", "--precision", "float32"],
}
whisper = cache(seeded.whisper)


@cache
@torch.no_grad()
def transducer(kind):
    """Each logit is standardized on speech, so that every token and duration gets its turn."""
    model = seeded.transducer(kind)
    head, blank = model.joint.head, model.config.blank_token_id
    features = seeded.parakeet_features(speech_windows(15)[0][8000:60_000])
    path = torch.cat([torch.tensor([blank]), torch.randint(blank, (20,))])
    logits = model(features, decoder_input_ids=path[None]).logits.flatten(0, 2)
    head.weight /= logits.std(0)[:, None]
    head.bias.sub_(logits.mean(0)).div_(logits.std(0))
    head.bias[blank] += 1
    head.bias[blank + 1 : blank + 2] -= 3  # transformers would stay on a frame for ever
    return model


def write_clips(count=2):
    sound = speech_windows(15).ravel()
    clips = [sound[8000 + 30_000 * i :][: 32_000 - 1700 * i] for i in range(count)]
    Path("speech").mkdir()
    for i, clip in enumerate(clips):
        soundfile.write(f"speech/{i}.wav", clip, 16000, "FLOAT")
    return clips


def transcripts(form, *options):
    if FORMS[form] and not Path("out").exists():
        run("convert", "in", "-o", "out", *FORMS[form])
    return report("run", "out" if FORMS[form] else "in", *SPEECH, *options)["transcripts"]


@pytest.mark.parametrize(
    ("kind", "form"), [*(("tdt", form) for form in FORMS), ("rnnt", "checkpoint"), ("rnnt", "mnn")]
)
def test_a_transducer_gives_the_tokens_of_transformers(kind, form):
    model = transducer(kind)
    fc.save_parakeet(model, Path("in"))
    expected = [seeded.transducer_tokens(model, seeded.parakeet_features(c)) for c in write_clips()]
    assert len(set(expected[0])) > 1
    for heard, tokens in zip(transcripts(form), expected, strict=True):
        # transformers ends a step early if every frame takes as many tokens as it may.
        assert heard["tokens"][: len(tokens)] == tokens
        assert len(heard["tokens"]) - len(tokens) <= (kind == "rnnt")


@pytest.mark.parametrize("form", ["checkpoint", "mlpackage", "sherpa-onnx"])
def test_ctc_gives_the_tokens_of_transformers(form):
    model = fc.tiny_parakeet()
    fc.save_parakeet(model, Path("in"))
    for clip, heard in zip(write_clips(), transcripts(form), strict=True):
        best = model.generate(input_features=seeded.parakeet_features(clip))[0].unique_consecutive()
        assert heard["tokens"] == best[best != model.config.pad_token_id].tolist() != []


@pytest.mark.parametrize("form", ["checkpoint", "mnn", "mlpackage", "sherpa-onnx"])
def test_whisper_takes_a_language_or_detects_it(form):
    model = whisper()
    seeded.save_whisper(model, "in")
    features = seeded.whisper_features(model, write_clips())
    detected = [seeded.WHISPER_SPECIALS[i - 256][2:-2] for i in model.detect_language(features)]
    assert [each["language"] for each in transcripts(form)] == detected
    for language in ("en", "cs"):
        for own, heard in zip(features, transcripts(form, "--language", language), strict=True):
            tokens = model.generate(own[None], language=language, task="transcribe")[0].tolist()
            assert heard["tokens"] == tokens[: len(heard["tokens"])]
            assert len(heard["tokens"]) >= min(len(tokens), 20)
            assert heard["text"] == bytes(heard["tokens"]).decode(errors="replace").strip(" \t\r\n")
    assert "languages are cs, en" in refusal("run", "in", *SPEECH, "--language", "xx")


def test_cohere_gives_the_tokens_of_transformers():
    model = seeded.cohere()
    seeded.save_cohere(model, "in")
    extractor = hf.CohereAsrFeatureExtractor(dither=0)
    prompt = [seeded.COHERE_TOKENS.index(token) for token in seeded.COHERE_PROMPT]
    for clip, heard in zip(write_clips(), transcripts("checkpoint"), strict=True):
        features = seeded.parakeet_features(clip, extractor)
        tokens = model.generate(features, decoder_input_ids=torch.tensor([prompt]), max_length=24)
        assert heard["tokens"] == [t for t in tokens[0, len(prompt) :].tolist() if t != 3] != []


@pytest.mark.parametrize(
    ("kind", "form"), [("tdt", "onnx"), ("whisper", "sherpa-onnx"), ("whisper", "onnx")]
)
def test_audio_alone_calibrates_every_part(kind, form):
    if kind == "tdt":
        fc.save_parakeet(transducer(kind), Path("in"))
    else:
        seeded.save_whisper(whisper(), "in")
    write_clips(8)
    options = *FORMS[form], "--scheme", "int4", "--calibrate", "speech"
    result = report("compress", "in", "-o", "out", *options)
    assert result["comparison"]["cases"] == 1
    assert result["comparison"]["transcripts"]["words"] > 0
    fitted = [m["calibration"] for m in result["models"] if m["calibration"]["layers"]]
    assert len(fitted) >= 2
    assert all(each["error_after"] < each["error_before"] for each in fitted)
    if form == "sherpa-onnx":  # a sentence is one sample, and a transducer's step is another
        assert (fitted[-1]["samples"] == 7) == (kind == "whisper")


def test_a_checkpoint_verifies_against_each_layout_and_they_against_each_other():
    fc.save_parakeet(transducer("tdt"), Path("in"))
    write_clips()
    for form in ("onnx", "sherpa-onnx", "fluidaudio"):
        run("convert", "in", "-o", form, *FORMS[form])
        assert report("verify", "in", form, *SPEECH)["transcripts"]["word_errors"] == 0
    assert report("verify", "sherpa-onnx", "fluidaudio", *SPEECH)["transcripts"]["words"] > 0
    assert report("verify", "in", "in", *SPEECH)["passed"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "nvidia/parakeet-tdt-0.6b-v3"])
def test_a_trained_model_hears_what_is_said_in_a_long_clip_too(name):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    clips = speech_corpora.readings()[:5]
    pause = np.zeros(24_000, np.float32)
    # whisper-tiny takes the shortest prompts for Portuguese, in transformers too.
    prompts = [clip for clip in speech_corpora.telephone_prompts("fr") if "maintenant" in clip.text]
    speech_corpora.write_folder([min(prompts, key=lambda clip: abs(len(clip.text) - 70))], "speech")
    long = np.concatenate([part for clip in clips for part in (clip.audio(), pause)])
    assert len(long) > 30 * 16000
    soundfile.write("speech/long.wav", long, 16000)
    french, english = snugfit.run(folder, "speech").transcripts
    assert speech_corpora.word_errors(" ".join(clip.text for clip in clips), english.text) <= 14
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    assert french.text == tokenizer.decode(french.tokens).strip()
    assert "maintenant" in french.text
    assert (french.language, english.language) == (("fr", "en") if "whisper" in name else ("", ""))
