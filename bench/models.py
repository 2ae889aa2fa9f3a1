"""Whole models in fp32 on one thread, with and without tilewave.enable()."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers
from torch import nn

import tilewave as tw
from case import Call
from measure import alternate, median_ratio
from tables import row, table

# Of the whole output. Errors add up over layers, so this is wider than one kernel's bound.
_BOUND = 1e-3


def _pretrained(maker: Any, name: str) -> Any:
    return maker.from_pretrained(name, dtype=torch.float32).requires_grad_(False).eval()


def _classifier(name: str) -> Call:
    model = _pretrained(transformers.AutoModelForImageClassification, name)
    images = torch.randn(4, 3, 224, 224)
    return lambda: model(images).logits


def _gpt2() -> Call:
    model = _pretrained(transformers.AutoModelForCausalLM, "openai-community/gpt2")
    prompt = torch.randint(model.config.vocab_size, (1, 128))
    options = {"min_new_tokens": 16, "max_new_tokens": 16, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    return lambda: torch.cat(model.generate(prompt, **options).logits)


def _whisper() -> Call:
    model = _pretrained(transformers.AutoModelForSpeechSeq2Seq, "openai/whisper-tiny")
    sound, text = torch.randn(1, 80, 3000), torch.randint(50000, (1, 32))
    return lambda: model(sound, decoder_input_ids=text).logits


def _unet() -> Call:
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(160, 320, 640, 640), cross_attention_dim=768
    ).requires_grad_(False)
    latents, text = torch.randn(1, 4, 32, 32), torch.randn(1, 77, 768)
    return lambda: model(latents, 10, text).sample


def _vae() -> Call:
    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
    ).requires_grad_(False)
    latents = torch.randn(1, 4, 16, 16)
    return lambda: model.decode(latents).sample


def _block(inputs: int, outputs: int) -> Any:
    def layer(channels: int) -> list[Any]:
        return [nn.Conv3d(channels, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]

    return nn.Sequential(*layer(inputs), *layer(outputs))


def _unet_3d() -> Call:
    down = nn.ModuleList([_block(1, 32), _block(32, 64), _block(64, 128)])
    grow = nn.ModuleList([nn.ConvTranspose3d(2 * n, n, 2, stride=2) for n in (64, 32)])
    up = nn.ModuleList([_block(2 * n, n) for n in (64, 32)])
    head = nn.Conv3d(32, 3, 1)
    parameters = list(nn.ModuleList([down, grow, up, head]).parameters())
    volume, labels = torch.randn(1, 1, 48, 48, 48), torch.randint(3, (1, 48, 48, 48))

    def gradients() -> Any:
        levels = [down[0](volume)]
        for block in down[1:]:
            levels.append(block(nn.functional.max_pool3d(levels[-1], 2)))
        x = levels.pop()
        for enlarge, block in zip(grow, up, strict=True):
            x = block(torch.cat([enlarge(x), levels.pop()], 1))
        loss = nn.functional.cross_entropy(head(x), labels)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters)])

    return gradients


# Each model, and the ratio that it should reach.
_MODELS: dict[str, tuple[Callable[[], Call], float]] = {
    "ResNet-50, 4 images": (lambda: _classifier("microsoft/resnet-50"), 1.0),
    "ViT-B/16, 4 images": (lambda: _classifier("google/vit-base-patch16-224"), 1.0),
    "GPT-2, 16 tokens after 128": (_gpt2, 1.0),
    "Whisper tiny, 30 s and 32 tokens": (_whisper, 1.0),
    "Diffusion UNet, 32x32 latents": (_unet, 1.0),
    "VAE decoder, 128x128 pixels": (_vae, 1.5),
    "3-D U-Net, gradients at 48x48x48": (_unet_3d, 1.5),
}


def _enabled(call: Call, linear: bool) -> Call:
    def run() -> Any:
        tw.enable(linear=linear)
        try:
            return call()
        finally:
            tw.disable()

    return run


def whole_models(budget: float) -> None:
    torch.set_num_threads(1)
    columns = "PyTorch ms", "Ratio", "With linear=True", "Target", "Error", "Tilewave's calls"
    table("Whole models, fp32, 1 thread", "Model", *columns)
    for name, (make, target) in _MODELS.items():
        torch.manual_seed(0)
        try:
            stock = make()
        except OSError as failure:
            row(name, f"not loaded: {str(failure).splitlines()[0]}")
            continue
        ours, expected = [_enabled(stock, linear) for linear in (False, True)], stock().double()
        with tw.trace() as records:
            results = [ours[0]()]
        results.append(ours[1]())
        error = max((result - expected).norm() / expected.norm() for result in results)
        if not (records and error <= _BOUND):
            raise SystemExit(f"{name}: {len(records)} calls of Tilewave, and error {error:.2g}")
        theirs, *times = alternate([stock, *ours], budget)
        ratios = (f"{median_ratio(theirs, own):.2f}" for own in times)
        milliseconds = f"{statistics.median(theirs) * 1e3:.0f}"
        row(name, milliseconds, *ratios, target, f"{error:.0e}", len(records))
