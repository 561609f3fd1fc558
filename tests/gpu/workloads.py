"""A range of models in training and inference, the ways to follow `--peak`'s advice, and their real peaks."""

import ctypes
import functools
import gc
import re
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from step_models import ConvNet, Decoder
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

VOCABULARY = 4000


@dataclass(frozen=True)
class Workload:
    model: str
    work: str
    batch: int
    length: int = 0
    new_tokens: int = 0
    device: str = "cpu"
    accumulation: int = 1
    checkpointing: str = ""  # the advice itself
    half_precision: bool = False
    loss_chunks: int = 0
    use_cache: bool = True
    optimizer: str = "Adam"

    def following(self, saving):
        """With one piece of advice followed as it is written."""
        advice = saving["advice"]
        numbers = [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", advice)]
        match saving["kind"]:
            case "batch":
                return replace(self, batch=numbers[0], accumulation=numbers[-1] if "accumul" in advice else 1)
            case "sequence-length":
                return replace(self, length=numbers[0], new_tokens=numbers[1] if "max_new_tokens" in advice else 0)
            case "checkpointing":
                return replace(self, checkpointing=advice)
            case "precision":
                return replace(self, half_precision=True)
            case "loss":
                return replace(self, loss_chunks=numbers[0])
            case "cache":
                return replace(self, use_cache=False)
            case "optimizer":
                return replace(self, optimizer="SGD")

    def with_length(self, total):
        prompt = total * self.length // (self.length + self.new_tokens)
        return replace(self, length=prompt, new_tokens=total - prompt)

    def prepare(self):
        """Builds the model, and returns a function that runs the work."""
        torch.manual_seed(0)
        model = MODELS[self.model]().to(self.device).train(self.work == "training")
        if self.work != "training":
            return functools.partial(self._infer, model.to(torch.bfloat16) if self.half_precision else model)
        _add_checkpoints(model, self.checkpointing)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return functools.partial(self._train, model, getattr(torch.optim, self.optimizer)(trained, lr=1e-4))

    def _inputs(self):
        if self.model == "conv net":
            return torch.randn(self.batch, 3, 32, 32, device=self.device)
        return torch.randint(3, VOCABULARY, (self.batch, self.length), device=self.device)

    def _train(self, model, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            for _ in range(min(2, self.accumulation)):
                with torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=self.half_precision):
                    loss = self._loss(model, self._inputs())
                loss.backward()
            optimizer.step()

    def _loss(self, model, inputs):
        if self.model == "conv net":
            return F.cross_entropy(model(inputs), torch.zeros(self.batch, dtype=torch.long, device=self.device))
        if self.loss_chunks:
            return self._chunked_loss(*_hidden_states_and_head(model, inputs), inputs)
        if self.model == "plain decoder":
            return F.cross_entropy(model(inputs), inputs.flatten())
        labels = inputs[:, 0] % 2 if self.model == "encoder" else inputs
        return model(input_ids=inputs, labels=labels).loss

    def _chunked_loss(self, hidden, head, targets):
        def loss_of(states, labels):
            return F.cross_entropy(head(states), labels, reduction="sum")

        chunks = (tensor.flatten(0, 1).chunk(self.loss_chunks) for tensor in (hidden, targets))
        losses = [checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in zip(*chunks, strict=True)]
        return sum(losses) / targets.numel()

    @torch.no_grad()
    def _infer(self, model):
        inputs = self._inputs()
        if self.work == "generation":
            model.generate(inputs, min_new_tokens=self.new_tokens, max_new_tokens=self.new_tokens, pad_token_id=0)
        elif self.model == "conv net":
            model(inputs.to(torch.bfloat16) if self.half_precision else inputs)
        elif self.model == "encoder-decoder":
            model(inputs, decoder_input_ids=inputs, use_cache=self.use_cache)
        elif self.model in ("decoder", "LoRA"):
            model(inputs, use_cache=self.use_cache)
        else:
            model(inputs)


def _hidden_states_and_head(model, inputs):
    if isinstance(model, Decoder):
        return model.norm(model.blocks(model.embedding(inputs))), model.head
    if model.config.is_encoder_decoder:
        encoded = model.encoder(inputs).last_hidden_state
        return model.decoder(inputs, encoder_hidden_states=encoded).last_hidden_state, model.lm_head
    return model.get_decoder()(inputs).last_hidden_state, model.get_output_embeddings()


def _add_checkpoints(model, advice):
    names = [name for name in re.findall(r"`([\w.]+)`", advice) if name in dict(model.named_modules())]
    if call := re.search(r"`(model.gradient_checkpointing_enable.*?)`", advice):
        eval(call[1])
    elif segments := re.search(r"in (\d+) segments", advice):
        layers = model.get_submodule(names[0]) if names else model
        layers.forward = functools.partial(checkpoint_sequential, layers, int(segments[1]), use_reentrant=False)
    elif advice:
        if "each of" in advice:
            parent, _, first = names[0].rpartition(".")
            indices = range(int(first), int(names[1].rpartition(".")[2]) + 1)
            names = [f"{parent}.{index}".lstrip(".") for index in indices]
        for module in map(model.get_submodule, names):
            module.forward = functools.partial(checkpoint, module.forward, use_reentrant=False)


def _encoder():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 64, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
    return BertForSequenceClassification(BertConfig(vocab_size=VOCABULARY, max_position_embeddings=4096, **sizes))


def _decoder():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 6, "head_dim": 96}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, num_attention_heads=2, **sizes))


def _with_lora():
    from peft import LoraConfig, get_peft_model

    return get_peft_model(_decoder(), LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"))


def _encoder_decoder():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 64, "d_ff": 256, "d_kv": 48, "num_layers": 3, "num_heads": 4}
    return T5ForConditionalGeneration(T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes))


MODELS = {
    "conv net": ConvNet,
    "plain decoder": functools.partial(Decoder, VOCABULARY),
    "encoder": _encoder,
    "decoder": _decoder,
    "LoRA": _with_lora,
    "encoder-decoder": _encoder_decoder,
}


def peak_on_device(workload):
    gc.collect()
    before = torch.cuda.memory_allocated()
    run = workload.prepare()
    torch.cuda.reset_peak_memory_stats()
    run()
    return torch.cuda.max_memory_allocated() - before


def peak_on_host(workload):
    """By the kernel's high-water mark. For a process in which malloc maps every tensor by itself."""
    workload.prepare()()  # loads the libraries, and oneDNN compiles its kernels for these shapes
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    before = _status("VmRSS")
    run = workload.prepare()
    Path("/proc/self/clear_refs").write_text("5")
    run()
    return _status("VmHWM") - before


def _status(key):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
