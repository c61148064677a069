"""Seeded models and training steps."""

import torch

# On a busy machine, torch's threads spend most of their time waiting for each other.
torch.set_num_threads(1)


def new_model(seed=0, layers=2, width=1024):
    generator = torch.Generator().manual_seed(seed)
    model = {"embed.weight": torch.randn(3 * width, width, generator=generator)}
    for i in range(layers):
        model[f"layers.{i}.weight"] = torch.randn(width, width, generator=generator)
        model[f"layers.{i}.norm"] = torch.randn(width, generator=generator)
    return {name: (0.02 * tensor).to(torch.bfloat16) for name, tensor in model.items()}


def step(model, seed, share=0.01):
    """Returns the model with a share of its matrices' values moved by one unit in the last place."""
    generator = torch.Generator().manual_seed(seed)
    moved = {}
    for name, tensor in model.items():
        draw = torch.rand(tensor.shape, generator=generator)
        change = (draw < share / 2).to(torch.int16) - (draw > 1 - share / 2).to(torch.int16)
        moved[name] = (tensor.view(torch.int16) + change * (tensor.ndim > 1)).view(tensor.dtype)
    return moved


def zeros_like(model):
    return {name: torch.zeros_like(tensor) for name, tensor in model.items()}


def bits(tensor):
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).view(-1)
    return flat.view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def assert_same(got, want):
    assert sorted(got) == sorted(want)
    for name, tensor in want.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape), name
        same = bits(got[name]) == bits(tensor)
        assert same, name
