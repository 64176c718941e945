"""The clients that load our layouts: sherpa-onnx itself, and a replay of FluidAudio's steps."""

import json
from pathlib import Path

import numpy as np
import sherpa_onnx

from oracle import mlpackage_oracle as oracle

from .coreml_export import checked
from .mil_programs import spec_of
from .real_inputs import SAMPLE_RATE

FLUIDAUDIO_PARTS = ("Preprocessor", "Encoder", "Decoder", "JointDecisionv3")
FLUIDAUDIO_SAMPLES = 240_000


def load_in_sherpa(folder, **options):
    """By the files that the folder has. Its transducers need no hint of their kind."""
    files = {path.stem: str(path) for path in Path(folder).glob("*.onnx")}
    files["tokens"] = str(Path(folder, "tokens.txt"))
    recognizer = sherpa_onnx.OfflineRecognizer
    if "joiner" in files:
        return recognizer.from_transducer(**files, **{"model_type": ""} | options)
    if "model" in files:
        return recognizer.from_nemo_ctc(**files, **options)
    return recognizer.from_whisper(**files, **options)


def decode_in_sherpa(recognizer, clips):
    """All at once."""
    streams = [recognizer.create_stream() for _ in clips]
    for stream, audio in zip(streams, clips, strict=True):
        stream.accept_waveform(SAMPLE_RATE, audio)
    recognizer.decode_streams(streams)
    return [stream.result for stream in streams]


def replay_fluidaudio(folder, audio):
    """The tokens and the text of one window, by the calls that its TdtDecoderV3 makes."""
    preprocessor, encoder, decoder, joint = (
        checked(Path(folder, f"{name}.mlpackage")) for name in FLUIDAUDIO_PARTS
    )
    vocabulary = json.loads(Path(folder, "parakeet_vocab.json").read_text())
    blank = len(vocabulary)
    signal = np.pad(audio, (0, FLUIDAUDIO_SAMPLES - len(audio)))[None]
    mel = oracle.run(preprocessor, {"audio_signal": signal, "audio_length": np.int32([len(audio)])})
    encoded = oracle.run(encoder, mel)

    def predict(token, state):
        step = {"targets": np.int32([[token]]), "target_length": np.int32([1])}
        return oracle.run(decoder, step | {"h_in": state["h_out"], "c_in": state["c_out"]})

    [shape] = [p.type.multiArrayType.shape for p in ports_of(folder, "Decoder") if p.name == "h_in"]
    state = predict(blank, dict.fromkeys(("h_out", "c_out"), np.zeros(shape, np.float32)))
    tokens, frame, last_emitting_frame = [], 0, -1
    while frame < encoded["encoder_length"][0]:
        step = encoded["encoder"][:, :, frame : frame + 1]
        decision = oracle.run(joint, {"encoder_step": step, "decoder_step": state["decoder"]})
        token, duration = decision["token_id"].item(), decision["duration"].item()
        # It moves on after a blank, and after a second token on one frame.
        if duration == 0 and (token == blank or frame == last_emitting_frame):
            duration = 1
        if token != blank:
            tokens.append(token)
            state, last_emitting_frame = predict(token, state), frame
        frame += duration
    return tokens, "".join(vocabulary[str(t)] for t in tokens).replace("▁", " ").strip()


def replay_whisper(folder, audio):
    """The tokens of one window, from packages of our own layout whose caches are ports."""
    front_end, encoder, decoder = (
        checked(Path(folder, f"whisper_{name}.mlpackage")) for name in ("mel", "encoder", "decoder")
    )
    about = json.loads(Path(folder, "metadata.json").read_text())
    signal = np.pad(audio, (0, about["max_audio_samples"] - len(audio)))[None]
    values = oracle.run(encoder, oracle.run(front_end, {"audio": signal}))
    caches = [port for port in decoder.spec.description.input if port.name.startswith("self_")]
    values |= {port.name: np.zeros(port.type.multiArrayType.shape, np.float32) for port in caches}
    fed, languages = [], list(about["languages"].values())

    def scores_after(token):
        step = {"token": np.int32([[token]]), "position": np.int32([len(fed)])}
        outputs = oracle.run(decoder, values | step)
        values.update({port.name: outputs[f"out_{port.name}"] for port in caches})
        fed.append(token)
        return outputs["logits"].ravel().copy()

    scores = None
    for token in about["prompt"]:
        scores = scores_after(languages[scores[languages].argmax()] if token < 0 else token)
    scores[about["suppressed_at_first"]] = -np.inf
    while len(fed) < about["max_tokens"]:
        scores[about["suppressed"]] = -np.inf
        if scores.argmax() == about["end_token"]:
            break
        scores = scores_after(scores.argmax())
    return fed[len(about["prompt"]) :]


def ports_of(folder, name):
    description = spec_of(Path(folder, f"{name}.mlpackage")).description
    return [*description.input, *description.output]
