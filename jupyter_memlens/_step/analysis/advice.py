"""Each change to a step, in the words of the framework that ran it."""

from __future__ import annotations

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepParts
from jupyter_memlens._units import format_bytes

NO_GRAD = "Run it under `torch.no_grad()`: no backward pass followed, and yet the activations were kept for one."
NO_CACHE = "Pass `use_cache=False` to the model. It builds a KV cache that no later call uses."
_ONE_MORE_PASS = "That costs one more forward pass."
_RESULTS_CHANGE = "Results change slightly."


def smaller_batch(parts: StepParts, size: int, count: int) -> str:
    """`count` batches of `size` make up the one that was measured."""
    if not parts.gradients:
        if parts.framework == "Trainer":
            return f"Use `TrainingArguments(per_device_eval_batch_size={size})`."
        return f"Use batch size {size:,}."
    if parts.framework == "Trainer":
        return (
            f"Use `TrainingArguments(per_device_train_batch_size={size})`, and multiply "
            f"`gradient_accumulation_steps` by {count:,}."
        )
    if parts.framework == "Lightning":
        return f"Use batch size {size:,}, and multiply the Trainer's `accumulate_grad_batches` by {count:,}."
    return f"Use batch size {size:,} with {count:,} gradient accumulation steps, and divide the loss by {count:,}."


def shorter_sequences(parts: StepParts, length: int) -> str:
    if parts.prompt_length and parts.sequence_length:
        prompt = max(1, parts.prompt_length * length // parts.sequence_length)
        return (
            f"Cut the prompts to {prompt:,} tokens, and generate fewer: `max_new_tokens={max(1, length - prompt)}`. "
            "Longer texts lose their end."
        )
    if parts.framework in ("transformers", "Trainer"):
        return f"Tokenize with `truncation=True, max_length={length}`. Longer texts lose their end."
    return f"Cut the sequences to a length of {length:,}. Longer ones lose their end."


def checkpointing_switch(parts: StepParts) -> str | None:
    """Where the framework has one for the model's layers."""
    if parts.framework == "Trainer":
        return f"Use `TrainingArguments(gradient_checkpointing=True)`. {_ONE_MORE_PASS}"
    if parts.framework == "transformers":
        call = 'gradient_checkpointing_enable({"use_reentrant": False})'
        return f"Call `model.{call}`, and train in `model.train()` mode. {_ONE_MORE_PASS}"
    return None


def checkpointing(modules: str) -> str:
    return f"Checkpoint {modules} with `torch.utils.checkpoint.checkpoint(..., use_reentrant=False)`. {_ONE_MORE_PASS}"


def checkpointing_in_segments(sequential: str, segments: int) -> str:
    return f"Run {sequential} through `checkpoint_sequential` in {segments} segments. {_ONE_MORE_PASS}"


def chunked_loss(chunks: int) -> str:
    return (
        f"Use a chunked loss: split the last hidden states into {chunks} chunks, and compute each one's logits "
        "and loss under `torch.utils.checkpoint.checkpoint(..., use_reentrant=False)`. The loss stays the same."
    )


def mixed_precision(parts: StepParts) -> str:
    short_name = "fp16" if _needs_float16(parts) else "bf16"
    if parts.framework == "Trainer":
        return f"Use `TrainingArguments({short_name}=True)`. {_RESULTS_CHANGE}"
    if parts.framework == "Lightning":
        return f'Use `Trainer(precision="{short_name.removeprefix("fp")}-mixed")`. {_RESULTS_CHANGE}'
    kind = parts.device.partition(":")[0]
    advice = f'Run the forward pass under `torch.autocast("{kind}", dtype={_half_dtype(parts)})`'
    if _needs_float16(parts) and parts.gradients:
        advice += ", and scale the loss with `torch.amp.GradScaler()`: this card has no fast bfloat16"
    return f"{advice}. {_RESULTS_CHANGE}"


def half_precision(parts: StepParts) -> str:
    slower = " Many CPUs run it more slowly." if parts.device == HOST else ""
    return (
        f"Run the model and its inputs in half precision: `model.to({_half_dtype(parts)})`. {_RESULTS_CHANGE}{slower}"
    )


def _half_dtype(parts: StepParts) -> str:
    return "torch.float16" if _needs_float16(parts) else "torch.bfloat16"


def leaner_optimizer(parts: StepParts) -> str:
    replacement = "SGD without momentum, or from torch 2.5 `torch.optim.Adafactor`, which keep"
    if parts.framework == "Trainer":
        replacement = '`TrainingArguments(optim="adafactor")`, which keeps'
    return (
        f"Replace {parts.optimizer_name}, which keeps {format_bytes(parts.optimizer)} of state, with {replacement} "
        "almost none. Training changes."
    )


def _needs_float16(parts: StepParts) -> bool:
    return parts.device != HOST and not parts.has_bfloat16
