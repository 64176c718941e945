"""--layout, judged by sherpa-onnx's own wheel and by a replay of FluidAudio's calls."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from coremltools.proto.FeatureTypes_pb2 import ArrayFeatureType

from support import clients, speech_corpora
from support import fastconformer as fc
from support import seeded_recognizers as seeded
from support.cli import DIGITS, refusal, report, run
from support.coreml_export import error, judge
from support.onnx_node_cases import run_onnx
from support.real_inputs import speech_windows
from support.trained_recognizers import RECOGNIZERS, checkpoint

pytestmark = pytest.mark.linux  # the speech comes from Debian's packages

SHERPA, FLUID = ("--layout", "sherpa-onnx"), ("--layout", "fluidaudio")


def clips():
    window = speech_windows(15)[0]
    return [window[8000:40_000], window[60_000:75_000], window[90_000:130_000]]


def responsive(model, layer):
    """A seeded encoder's frames are nearly alike, and would all give one token. The layer that reads
    them loses their mean, and its outputs get a wide spread."""
    with torch.no_grad():
        frames = model.encoder(seeded.parakeet_features(clips()[2]))[0][0]
        weight = layer.weight.view(len(layer.bias), -1)
        weight *= 8 / (frames @ weight.T).std(0)[:, None]
        layer.bias.copy_(-weight @ frames.mean(0))
    return model


def ctc():
    model = fc.tiny_parakeet()
    return responsive(model, model.ctc_head)


@cache
def transducer(kind, **sizes):
    model = seeded.transducer(kind, **sizes)
    if kind == "tdt":
        model.joint.head.bias.data[len(fc.TOKENS) + 1] -= 100  # it never stays on a frame
    return responsive(model, model.encoder_projector)


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


@pytest.mark.parametrize("kind", ["ctc", "tdt", "rnnt"])
def test_sherpa_decodes_parakeets_alike_in_one_stream_and_in_several(kind):
    model = ctc() if kind == "ctc" else transducer(kind)
    run("convert", fc.save_parakeet(model, Path("in")), "-o", "app", *SHERPA)
    parts = ["model"] if kind == "ctc" else ["encoder", "decoder", "joiner"]
    assert names_in("app") == {"tokens.txt", *(f"{part}.onnx" for part in parts)}
    assert Path("app/tokens.txt").read_text().splitlines()[-2:] == ["é 9", "<blk> 10"]
    recognizer = clients.load_in_sherpa("app")
    together = clients.decode_in_sherpa(recognizer, clips())
    alone = [clients.decode_in_sherpa(recognizer, [audio])[0] for audio in clips()]
    assert [result.tokens for result in together] == [result.tokens for result in alone]
    assert len({result.text for result in alone}) == 3
    assert (len(alone[0].durations) > 0) == (kind == "tdt")

    # Its features are its own, so values are compared on those of transformers.
    features = seeded.parakeet_features(clips()[0])
    sample = {"audio_signal": features.mT.numpy(), "length": np.int64([features.shape[1]])}
    with torch.no_grad():
        encoded = model.encoder(features)[0]
        expected = model.ctc_head(encoded).log_softmax(-1) if kind == "ctc" else encoded.mT
    actual, lengths = run_onnx(f"app/{parts[0]}.onnx", sample).values()
    assert error(actual, expected) < 1e-4
    assert lengths == [encoded.shape[1]]


@pytest.mark.parametrize("multilingual", [True, False])
def test_sherpas_whisper_takes_a_prompt_at_once_and_then_single_tokens(multilingual):
    model = seeded.whisper(multilingual, max_source_positions=1500)
    run("convert", seeded.save_whisper(model, "in"), "-o", "app", *SHERPA)
    assert names_in("app") == {"encoder.onnx", "decoder.onnx", "tokens.txt"}
    [result] = clients.decode_in_sherpa(clients.load_in_sherpa("app", language=""), clips()[:1])
    assert result.lang in (("en", "cs") if multilingual else ("",))

    features, tokens = seeded.whisper_features(model, clips()[:2]), torch.randint(256, (2, 7))
    tokens[:, 3] = seeded.WHISPER_IDS["<|notimestamps|>"]
    # It pads the frames of sound with 1,000 frames of zeros.
    mel = np.zeros((2, 80, 1202), np.float32)
    mel[0, :, :202], mel[1, :, :96] = features[0, :, :202], features[1, :, :96]
    given = run_onnx("app/encoder.onnx", {"mel": mel})
    caches = {f"n_layer_self_{x}_cache": np.zeros((2, 2, 24, 32), np.float32) for x in "kv"}
    logits = []
    for begin, end in ((0, 4), (4, 5), (5, 7)):
        step = {"tokens": tokens[:, begin:end].numpy(), "offset": np.int64([begin])}
        step |= {f"in_{name}": values for name, values in caches.items()}
        outputs = run_onnx("app/decoder.onnx", given | step)
        caches = {name: outputs[f"out_{name}"] for name in caches}
        logits.append(outputs["logits"])
    with torch.no_grad():
        expected = model(features, decoder_input_ids=tokens).logits
    allowed = np.ones(expected.shape, bool)
    allowed[..., model.generation_config.suppress_tokens] = False
    allowed[:, 3, model.generation_config.begin_suppress_tokens] = False
    actual = np.concatenate(logits, 1)
    assert error(actual[allowed], expected[allowed]) < 1e-4
    assert (actual[~allowed] < -1e4).all()


def test_a_sherpa_folder_is_compressed_again_and_swept():
    run("convert", fc.save_parakeet(transducer("tdt"), Path("in")), "-o", "app", *SHERPA)
    run("compress", "app", "-o", "small", *SHERPA)
    run("sweep", "in", "-o", "swept", "--scheme", "int4", *SHERPA)
    for folder in ("small", "swept/int4"):
        assert clients.decode_in_sherpa(clients.load_in_sherpa(folder), clips())[0].text
    assert "needs a recognizer's checkpoint" in refusal("compress", "app", "-o", "other", *FLUID)


def fluidaudio_ports(folder, part):
    arrays = {port.name: port.type.multiArrayType for port in clients.ports_of(folder, part)}
    type_name = ArrayFeatureType.ArrayDataType.Name
    return {name: (type_name(array.dataType), *array.shape) for name, array in arrays.items()}


def test_fluidaudio_gets_the_ports_that_its_source_names():
    result = report("convert", fc.save_parakeet(transducer("tdt"), Path("in")), "-o", "app", *FLUID)
    packages = {f"{part}.mlpackage" for part in clients.FLUIDAUDIO_PARTS}
    assert names_in("app") == {*packages, "parakeet_vocab.json"}
    assert "fluidaudio takes encoder_width to be 1024" in json.dumps(result)
    length, state = ("INT32", 1), ("FLOAT32", 2, 1, 16)
    mel = {"mel": ("FLOAT32", 1, 80, 1501), "mel_length": length}
    assert [fluidaudio_ports("app", part) for part in clients.FLUIDAUDIO_PARTS] == [
        {"audio_signal": ("FLOAT32", 1, 240_000), "audio_length": length, **mel},
        {**mel, "encoder": ("FLOAT32", 1, 32, 188), "encoder_length": length},
        {
            "targets": ("INT32", 1, 1),
            "target_length": length,
            "decoder": ("FLOAT32", 1, 16, 1),
            **dict.fromkeys(("h_in", "c_in", "h_out", "c_out"), state),
        },
        {
            "encoder_step": ("FLOAT32", 1, 32, 1),
            "decoder_step": ("FLOAT32", 1, 16, 1),
            "token_id": ("INT32", 1, 1, 1),
            "token_prob": ("FLOAT32", 1, 1, 1),
            "duration": ("INT32", 1, 1, 1),
            "top_k_ids": ("INT32", 1, 1, 1, 11),
            "top_k_logits": ("FLOAT32", 1, 1, 1, 11),
        },
    ]


def test_fluidaudios_steps_give_the_tokens_of_transformers():
    model = transducer("tdt")
    run("convert", fc.save_parakeet(model, Path("in")), "-o", "app", *FLUID, "--precision", "fp32")
    tokens, _ = clients.replay_fluidaudio("app", clips()[2])
    assert tokens == seeded.transducer_tokens(model, seeded.parakeet_features(clips()[2]))
    assert len(set(tokens)) > 2

    frame, predicted = torch.randn(1, 32), torch.randn(1, 16)
    step = {"encoder_step": frame[..., None].numpy(), "decoder_step": predicted[..., None].numpy()}
    decision = judge("app/JointDecisionv3.mlpackage", step)
    with torch.no_grad():
        projected = model.decoder.decoder_projector(predicted), model.encoder_projector(frame)
        logits = model.joint(*projected)[0, :11]
    assert decision["token_prob"].item() == pytest.approx(logits.softmax(0).max().item(), rel=1e-4)
    assert decision["top_k_ids"].ravel().tolist() == logits.argsort(descending=True).tolist()
    assert error(decision["top_k_logits"].ravel(), logits.sort(descending=True).values) < 1e-4


def test_what_a_client_cannot_load_is_refused():
    fc.save_parakeet(transducer("rnnt"), Path("rnnt"))
    fc.save_parakeet(transducer("tdt", durations=(1, 2, 4, 6, 8)), Path("skips"))
    fc.save_parakeet(fc.tiny_parakeet(), Path("ctc"))
    fc.tiny_parakeet().save_pretrained("bare")
    for cause, *arguments in [
        ("use sherpa-onnx or fluidaudio", "ctc", "--layout", "sherpa"),
        ("not for Parakeet CTC", "ctc", *FLUID),
        ("takes durations to be [0,1,2,3,4]", "rnnt", *FLUID),
        ("durations_count_from_zero", "skips", *SHERPA),
        ("decides the sizes itself", "ctc", *SHERPA, "--shape", "audio_signal=1x80x100"),
        ("no tokenizer.json", "bare", *SHERPA),
        ("needs a recognizer's checkpoint", DIGITS, *FLUID),
        ("holds no graph", "ctc", *SHERPA, "--format", "safetensors"),
    ]:
        assert cause in refusal("convert", "-o", "app", *arguments)
    assert "writes a folder" in refusal("convert", "ctc", "-o", "app.onnx", *SHERPA)


@pytest.mark.full
@pytest.mark.parametrize("name", RECOGNIZERS)
def test_sherpa_transcribes_speech_with_trained_models(name):
    run("compress", checkpoint(name), "-o", "app", *SHERPA)
    readings = speech_corpora.readings()[1:4]
    results = clients.decode_in_sherpa(clients.load_in_sherpa("app"), [c.audio() for c in readings])
    assert speech_corpora.word_error_rate(readings, [result.text for result in results]) < 0.2


@pytest.mark.full
def test_fluidaudios_steps_transcribe_speech_with_the_trained_parakeet():
    result = report("compress", checkpoint("parakeet-tdt-0.6b-v3"), "-o", "app", *FLUID)
    assert "fluidaudio takes" not in json.dumps(result)
    assert fluidaudio_ports("app", "JointDecisionv3")["top_k_ids"] == ("INT32", 1, 1, 1, 64)
    clip = speech_corpora.readings()[1]
    assert (
        speech_corpora.word_errors(clip.text, clients.replay_fluidaudio("app", clip.audio())[1])
        == 0
    )
