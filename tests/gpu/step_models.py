"""Small models for the tests of a step's anatomy, and a count of their parts that shares no code with memlens."""

from collections import Counter

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Transformer(nn.Module):
    """A language model with tied weights, whose third layer is the widest."""

    def __init__(self, reentrant=None, widths=(128, 128, 768, 128)):
        super().__init__()
        self.reentrant = reentrant
        self.embedding = nn.Embedding(500, 64)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(64, 4, width, dropout=0.1, batch_first=True) for width in widths
        )
        self.head = nn.Linear(64, 500, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for layer in self.layers:
            is_plain = self.reentrant is None
            hidden = layer(hidden) if is_plain else checkpoint(layer, hidden, use_reentrant=self.reentrant)
        return self.head(hidden).flatten(0, 1)

    def batch(self, size, device="cpu"):
        return torch.randint(500, (size, 32), device=device), torch.randint(500, (size * 32,), device=device)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(64), nn.LayerNorm(64)
        self.attention, self.projection = nn.Linear(64, 192), nn.Linear(64, 64)
        self.mlp = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, hidden):
        heads = self.attention(self.first_norm(hidden)).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        hidden = hidden + self.projection(mixed)
        return hidden + self.mlp(self.second_norm(hidden))


class Decoder(nn.Module):
    """A language model whose blocks are all alike, with a last norm and a head of its own."""

    def __init__(self, vocabulary=500):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 64)
        self.blocks = nn.Sequential(*(Block() for _ in range(8)))
        self.norm, self.head = nn.LayerNorm(64), nn.Linear(64, vocabulary)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embedding(tokens)))).flatten(0, 1)

    def with_frozen_layers(self):
        for block in self.blocks:
            block.mlp.requires_grad_(False)
        return self

    batch = Transformer.batch


class Deep(nn.Sequential):
    """Its repeated layers have others between them."""

    def __init__(self):
        layers = [module for _ in range(16) for module in (nn.Linear(128, 128), nn.ReLU())]
        super().__init__(nn.Linear(8, 128), nn.ReLU(), *layers, nn.Linear(128, 10), nn.Flatten(0, 1))

    def batch(self, size, device="cpu"):
        return torch.randn(size, 32, 8, device=device), torch.randint(10, (size * 32,), device=device)


class ConvNet(nn.Sequential):
    def __init__(self):
        layers = []
        for inputs, outputs, stride in ((3, 16, 1), (16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))

    def batch(self, size, device="cpu"):
        return torch.randn(size, 3, 32, 32, device=device), torch.randint(10, (size,), device=device)


class Wide(nn.Sequential):
    """Its weights outweigh the activations of any small batch."""

    def __init__(self, scale=1):
        width = 1536 * scale
        super().__init__(nn.Linear(256, width), nn.ReLU(), nn.Linear(width, 1536), nn.ReLU(), nn.Linear(1536, 10))

    def batch(self, size, device="cpu"):
        return torch.randn(size, 256, device=device), torch.randint(10, (size,), device=device)


def train(model, optimizer, size, steps=1, autocast=False):
    device = next(model.parameters()).device
    for _ in range(steps):
        inputs, targets = model.batch(size, device)
        optimizer.zero_grad()
        with torch.autocast(device.type, dtype=torch.bfloat16, enabled=autocast):
            loss = F.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()


def count_parts(model, optimizer, step):
    """Runs `step`, and counts each storage that autograd hands to a pack hook, under the module that is running."""
    weights = {each.untyped_storage().data_ptr() for each in (*model.parameters(), *model.buffers())}
    running, saved, handles, in_backward = [None], {}, [], torch._C._current_graph_task_id
    for name, module in model.named_modules():
        handles.append(module.register_forward_pre_hook(lambda *_, name=name: running.append(name)))
        handles.append(module.register_forward_hook(lambda *_: running.__delitem__(-1), always_call=True))

    def pack(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights and in_backward() == -1:
            saved.setdefault(storage.data_ptr(), (running[-1], storage.nbytes()))
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        step()
    for handle in handles:
        handle.remove()
    modules = Counter()
    for name, size in saved.values():
        modules[name] += size
    state = [value for entry in optimizer.state.values() for value in entry.values() if torch.is_tensor(value)]
    return {
        "parameters": sum(each.nbytes for each in model.parameters()),
        "gradients": sum(each.grad.nbytes for each in model.parameters() if each.grad is not None),
        "optimizer": sum(each.nbytes for each in state),
        "activations": sum(modules.values()),
        "modules": {name: size for name, size in modules.most_common() if name is not None},
    }
