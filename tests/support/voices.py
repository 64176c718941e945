"""Ways to judge synthesized speech."""

import functools
import re

import librosa
import numpy as np
import onnx
import onnxruntime
import transformers as hf

from . import onnx_models

#: The spectrum of its excitation, its pitch, and that excitation itself.
KOKORO_VALUES = (
    "/decoder/decoder/generator/Concat_3_output_0",
    "/encoder/F0_proj/Conv_output_0",
    "/decoder/decoder/generator/m_source/l_tanh/Tanh_output_0",
)


@functools.cache
def listener():
    name = "openai/whisper-tiny"
    whisper = hf.WhisperForConditionalGeneration.from_pretrained(name)
    return hf.WhisperProcessor.from_pretrained(name), whisper


def heard(audio, rate):
    processor, whisper = listener()
    audio = librosa.resample(np.pad(audio.ravel(), rate // 2), orig_sr=rate, target_sr=16_000)
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = whisper.generate(features, language="en", max_new_tokens=30)
    return re.findall(r"\w+", processor.batch_decode(tokens, skip_special_tokens=True)[0].lower())


def cut_kokoro(path):
    """Saves Kokoro with `KOKORO_VALUES` as outputs, and with an input "given" in place of the
    spectrum. Returns a session of the uncut model with the same outputs.

    Kokoro takes the phases of empty frequency bins, which are rounding noise. ONNX Runtime's own
    waveform therefore changes by a quarter when its optimizations are turned off."""
    model = onnx.load(onnx_models.kokoro())
    value = functools.partial(onnx.helper.make_tensor_value_info, elem_type=1, shape=[None] * 3)
    model.graph.output.extend(map(value, KOKORO_VALUES))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for node in model.graph.node:
        node.input[:] = ["given" if name == KOKORO_VALUES[0] else name for name in node.input]
    model.graph.input.append(value("given"))
    onnx.save(model, path)
    return session
