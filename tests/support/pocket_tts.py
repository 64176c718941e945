"""PocketTTS's five ONNX graphs: its architecture and its cut into graphs, with seeded weights.

They test correctness, speed and memory, never quality. "real" has the real sizes; "tiny" has the
same ops and states, and is narrow enough for quick tests.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from .cache import cached

STEMS = ["flow_lm_flow", "flow_lm_main", "mimi_decoder", "mimi_encoder", "text_conditioner"]
LATENT, RATIOS, FRAME_STRIDE = 32, (6, 5, 4), 16


@dataclass
class Size:
    width: int
    layers: int
    flow_width: int
    flow_layers: int
    mimi_width: int
    head: int
    capacity: int
    tokens: int


SIZES = {
    "real": Size(1024, 6, 512, 6, 512, 64, 1000, 4001),
    "tiny": Size(64, 1, 32, 1, 64, 16, 100, 51),
}


def rotated(x, offset):
    """Rotary positions for [batch, time, heads, size]."""
    batch, time, heads, size = x.shape
    rates = torch.exp(torch.arange(size // 2, dtype=torch.float32) * (-2 * math.log(1e4) / size))
    angles = rates * (torch.arange(time, dtype=torch.float32) + offset).view(-1, 1, 1)
    pairs = x.view(batch, time, heads, size // 2, 2)
    real, imaginary, cos, sin = pairs[..., 0], pairs[..., 1], angles.cos(), angles.sin()
    turned = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    return torch.stack(turned, -1).view(batch, time, heads, size)


class Layer(nn.Module):
    def __init__(self, width, size, gain=None):
        super().__init__()
        self.heads, self.size = width // size.head, size
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.in_proj = nn.Linear(width, 3 * width, bias=False)
        self.out_proj = nn.Linear(width, width, bias=False)
        self.linear1 = nn.Linear(width, 4 * width, bias=False)
        self.linear2 = nn.Linear(4 * width, width, bias=False)
        self.gains = gain and nn.Parameter(gain * (1 + torch.rand(2, width)))

    def forward(self, x, old, new):
        def scaled(update, index):
            return update if self.gains is None else update * self.gains[index]

        batch, time, width = x.shape
        packed = self.in_proj(self.norm1(x)).view(batch, time, 3, self.heads, self.size.head)
        q, k, v, mask = self.remember(*packed.unbind(2), old, new)
        heard = functional.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask)
        x = x + scaled(self.out_proj(heard.transpose(1, 2).reshape(batch, time, width)), 0)
        return x + scaled(self.linear2(functional.gelu(self.linear1(self.norm2(x)))), 1)


class LanguageLayer(Layer):
    """Its cache starts as NaN, and is written and read by slices that depend on the step."""

    def first_states(self):
        cache = torch.full((2, 1, self.size.capacity, self.heads, self.size.head), math.nan)
        return [cache, torch.zeros(0), torch.zeros(1, dtype=torch.long)]

    def remember(self, q, k, v, old, new):
        cache, unused, step = next(old).clone(), next(old), next(old)
        time = q.shape[1]
        cache[0, :, step : step + time] = rotated(k, step)
        cache[1, :, step : step + time] = v
        new += [cache, unused, step + time]
        valid = cache[:, :, : step + time].transpose(2, 3)
        seen = torch.arange(4096)[None][:, : time + step] <= torch.arange(time)[:, None] + step
        mask = torch.full(seen.shape, -math.inf).masked_fill(seen, 0.0)
        return rotated(q, step), valid[0], valid[1], mask


class MimiLayer(Layer):
    """Its cache is a ring. With no states, it attends within its input."""

    def first_states(self):
        cache = torch.zeros(2, 1, self.heads, self.size.capacity, self.size.head)
        return [cache, torch.zeros(1, dtype=torch.long), torch.zeros(1, dtype=torch.long)]

    def remember(self, q, k, v, old, new):
        time, capacity = q.shape[1], self.size.capacity
        cache, end, offset = (next(old), next(old), next(old)) if old else (None, None, 0)
        k, v = rotated(k, offset).transpose(1, 2), v.transpose(1, 2)
        positions = torch.arange(time)
        if old:
            places = ((positions + end) % capacity).view(1, 1, -1, 1).expand(k.shape)
            cache = cache.clone()
            cache[0] = cache[0].scatter(2, places, k)
            cache[1] = cache[1].scatter(2, places, v)
            new += [cache, end + time, offset + time]
            slots, last = torch.arange(capacity), end + time - 1
            ahead = slots - last % capacity
            positions = torch.where(ahead <= 0, last + ahead, last + ahead - capacity)
            positions = torch.where(slots >= end + time, torch.full_like(positions, -1), positions)
            k, v = cache[0], cache[1]
        age = (offset + torch.arange(time))[:, None] - positions
        return rotated(q, offset), k, v, (positions >= 0) & (age >= 0) & (age < capacity // 4)


class Convolution(nn.Conv1d):
    """Causal. One that keeps no samples has an empty state."""

    def first_states(self):
        kept = self.kernel_size[0] - self.stride[0]
        return [torch.ones(1, dtype=torch.bool), torch.zeros(1, self.in_channels, kept)]

    def forward(self, x, old, new):
        kept = self.kernel_size[0] - self.stride[0]
        if not old:
            return super().forward(functional.pad(x, (kept, -x.shape[-1] % self.stride[0])))
        first, previous = next(old), next(old)
        if kept:
            x = torch.cat([previous, x], -1)
        new += [first, x[..., -kept:] if kept else previous]
        return super().forward(x)


class Upsampling(nn.ConvTranspose1d):
    def first_states(self):
        return [torch.zeros(1, self.out_channels, self.stride[0])]

    def forward(self, x, old, new):
        overlap, y = self.stride[0], super().forward(x)
        y = torch.cat([y[..., :overlap] + next(old), y[..., overlap:]], -1)
        new.append(y[..., -overlap:] - (0 if self.bias is None else self.bias[:, None]))
        return y[..., :-overlap]


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.narrow = Convolution(width, width // 2, 3)
        self.widen = Convolution(width // 2, width, 1)

    def forward(self, x, old, new):
        return x + self.widen(functional.elu(self.narrow(functional.elu(x), old, new)), old, new)


def through(layers, x, old, new):
    for layer in layers:
        x = layer(x) if isinstance(layer, nn.ELU) else layer(x, old, new)
    return x


def first_states(module):
    return [s for m in module.modules() if hasattr(m, "first_states") for s in m.first_states()]


class Main(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.start = nn.Parameter(torch.randn(LATENT))
        self.input_linear = nn.Linear(LATENT, size.width, bias=False)
        self.layers = nn.ModuleList(LanguageLayer(size.width, size) for _ in range(size.layers))
        self.out_norm, self.out_eos = nn.LayerNorm(size.width), nn.Linear(size.width, 1)

    def forward(self, sequence, text, *states):
        sequence, new = torch.where(torch.isnan(sequence), self.start, sequence), []
        x = torch.cat([text, self.input_linear(sequence)], 1)
        x = self.out_norm(through(self.layers, x, iter(states), new))[:, -sequence.shape[1] :]
        conditioning = torch.cat([x, torch.zeros(x.shape[0], 1, x.shape[2])], 1)[:, 0]
        return conditioning, self.out_eos(conditioning), *new


def two_layers(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))


class Flow(nn.Module):
    def __init__(self, size):
        super().__init__()
        width, count = size.flow_width, size.flow_layers
        self.times = nn.ModuleList(two_layers(256, width) for _ in range(2))
        self.cond_embed, self.input_proj = nn.Linear(size.width, width), nn.Linear(LATENT, width)
        self.blocks = nn.ModuleList(two_layers(width, width) for _ in range(count))
        self.modulations = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(count))
        self.last_modulation, self.linear = nn.Linear(width, 2 * width), nn.Linear(width, LATENT)

    def forward(self, c, s, t, x):
        def modulated(x, shift, scale):
            spread = torch.sqrt(x.var(-1, unbiased=False, keepdim=True) + 1e-6)
            return (x - x.mean(-1, keepdim=True)) / spread * (1 + scale) + shift

        y, x = self.cond_embed(c), self.input_proj(x)
        for time, embed in zip((s, t), self.times, strict=True):
            angles = time * torch.exp(-math.log(1e4) * torch.arange(128) / 128)
            embedded = embed(torch.cat([angles.cos(), angles.sin()], -1))
            y = y + embedded * torch.rsqrt(1e-5 + embedded.var(-1, keepdim=True)) / 2
        for block, modulation in zip(self.blocks, self.modulations, strict=True):
            shift, scale, gate = modulation(functional.silu(y)).chunk(3, -1)
            x = x + gate * block(modulated(x, shift, scale))
        return self.linear(modulated(x, *self.last_modulation(functional.silu(y)).chunk(2, -1)))


class Encoder(nn.Module):
    def __init__(self, size):
        super().__init__()
        width = size.mimi_width // 8
        layers = [Convolution(1, width, 7)]
        for ratio in reversed(RATIOS):
            layers += [Residual(width), nn.ELU(), Convolution(width, 2 * width, 2 * ratio, ratio)]
            width *= 2
        self.layers = nn.ModuleList([*layers, nn.ELU(), Convolution(width, width, 3)])
        self.transformer = nn.ModuleList(MimiLayer(width, size, 0.1) for _ in range(2))
        self.downsample = Convolution(width, width, 2 * FRAME_STRIDE, FRAME_STRIDE, bias=False)
        self.speaker_proj = nn.Linear(width, size.width, bias=False)

    def forward(self, audio):
        x = through(self.layers, audio, None, None).transpose(1, 2)
        x = through(self.transformer, x, None, None).transpose(1, 2)
        return self.speaker_proj(self.downsample(x, None, None).transpose(1, 2))


class Decoder(nn.Module):
    def __init__(self, size):
        super().__init__()
        width = size.mimi_width
        self.quantizer = nn.Conv1d(LATENT, width, 1, bias=False)
        self.upsample = Upsampling(
            width, width, 2 * FRAME_STRIDE, FRAME_STRIDE, groups=width, bias=False
        )
        self.transformer = nn.ModuleList(MimiLayer(width, size, 0.1) for _ in range(2))
        layers = [Convolution(width, width, 7)]
        for ratio in RATIOS:
            layers += [nn.ELU(), Upsampling(width, width // 2, 2 * ratio, ratio)]
            width //= 2
            layers.append(Residual(width))
        self.layers = nn.ModuleList([*layers, nn.ELU(), Convolution(width, 1, 3)])

    def forward(self, latent, *states):
        old, new = iter(states), []
        x = self.upsample(self.quantizer(latent.transpose(1, 2)), old, new).transpose(1, 2)
        x = through(self.transformer, x, old, new).transpose(1, 2)
        # The encoder's states pass through unchanged.
        return through(self.layers, x, old, new), *new, *old


def _seeded(module):
    random = np.random.default_rng(0)
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.ConvTranspose1d | nn.Embedding):
            shape = layer.weight.shape
            inputs = 2 * shape[0] // layer.groups if isinstance(layer, Upsampling) else 0
            tails = random.standard_t(5, shape) / math.sqrt(2 * (inputs or math.prod(shape[1:])))
            layer.weight.data = torch.from_numpy(tails.astype(np.float32))
    return module.eval()


@cached("pocket-tts-{}")
def pocket_tts(folder, size_name):
    """A folder with a graph for each of `STEMS`."""
    size = SIZES[size_name]
    torch.manual_seed(0)
    folder.mkdir()

    def export(stem, module, inputs, outputs, axes, opset, states=()):
        names = [f"state_{i}" for i in range(len(states))]
        torch.onnx.export(
            _seeded(module),
            (*inputs.values(), *states),
            folder / f"{stem}.onnx",
            input_names=[*inputs, *names],
            output_names=[*outputs, *(f"out_{name}" for name in names)],
            dynamic_axes=axes,
            opset_version=opset,
            dynamo=False,
        )

    main, encoder, decoder = Main(size), Encoder(size), Decoder(size)
    frame, text = torch.randn(1, 1, LATENT), torch.randn(1, 1, size.width)
    inputs = {"sequence": frame, "text_embeddings": text}
    axes = {"sequence": {1: "frames"}, "text_embeddings": {1: "tokens"}}
    outputs = ["conditioning", "eos_logit"]
    export("flow_lm_main", main, inputs, outputs, axes, 14, first_states(main))
    inputs = {"c": text[0], "s": torch.zeros(1, 1), "t": torch.ones(1, 1), "x": frame[0]}
    export("flow_lm_flow", Flow(size), inputs, ["flow_dir"], {n: {0: "batch"} for n in inputs}, 14)
    states, axes = first_states(decoder) + first_states(encoder), {"latent": {1: "frames"}}
    export("mimi_decoder", decoder, {"latent": frame}, ["audio_frame"], axes, 17, states)
    audio = {"audio": torch.randn(1, 1, 4000)}
    export("mimi_encoder", encoder, audio, ["latents"], {"audio": {2: "samples"}}, 18)
    table, ids = nn.Embedding(size.tokens, size.width), {"token_ids": torch.zeros(1, 5).long()}
    export("text_conditioner", table, ids, ["embeddings"], {"token_ids": {1: "tokens"}}, 18)


def without_is_nan(model):
    """With Not(Equal(x, x)) for IsNaN, so that MNNConvert takes it. On x86, MNN gets that wrong."""
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "IsNaN":
            equal = onnx.helper.make_node("Equal", [node.input[0]] * 2, [f"{node.output[0]}/equal"])
            node.op_type, node.input[0] = "Not", equal.output[0]
            model.graph.node.insert(index, equal)
    return model


def starting_states(session):
    """For an ONNX Runtime session of one of the graphs."""
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
    is_language = session.get_inputs()[0].name == "sequence"
    states = {}
    for port in session.get_inputs():
        if port.name.startswith("state_"):
            is_cache = is_language and len(port.shape) == 5
            value = math.nan if is_cache else port.type == "tensor(bool)"
            states[port.name] = np.full(port.shape, value, types[port.type])
    return states


def generate(models, states, steps=20):
    """What a whole generation yields, by stage. `models` map each stem's inputs to its outputs."""
    random = np.random.default_rng(1)
    states = dict(states)

    def step(stem, **inputs):
        outputs = models[stem]({**inputs, **states[stem]})
        states[stem] = {name: outputs[f"out_{name}"] for name in states[stem]}
        return outputs

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    voice = models["mimi_encoder"]({"audio": normal(1, 1, 9000) / 4})["latents"]
    text = models["text_conditioner"]({"token_ids": random.integers(0, 50, (1, 11))})["embeddings"]
    for prompt in (voice, text):
        step("flow_lm_main", sequence=normal(1, 0, LATENT), text_embeddings=prompt)
    frame, frames, ends = np.full((1, 1, LATENT), np.nan, np.float32), [], []
    for _ in range(steps):
        outputs = step("flow_lm_main", sequence=frame, text_embeddings=text[:, :0])
        noise, zero = normal(1, LATENT), np.zeros((1, 1), np.float32)
        inputs = {"c": outputs["conditioning"], "s": zero, "t": zero + 1, "x": noise}
        frame = (noise + models["flow_lm_flow"](inputs)["flow_dir"])[None]
        frames.append(frame)
        ends.append(outputs["eos_logit"])
    latents = np.concatenate(frames, 1)
    chunks = np.split(latents, range(1, steps, 4), 1)
    audio = np.concatenate([step("mimi_decoder", latent=c)["audio_frame"] for c in chunks], -1)
    return {
        "voice": voice,
        "text": text,
        "latents": latents,
        "ends": np.array(ends),
        "audio": audio,
    }
