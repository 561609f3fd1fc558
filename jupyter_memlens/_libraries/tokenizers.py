"""tokenizers: the Rust encodings that come with each tokenized batch."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._libraries.library import Insides, InsidesReader, Library, Remedy
from jupyter_memlens._platform.runtime.objects import loaded_class

_TOKEN_BYTES = 96  # its id, type, word, offsets and two masks, and its text in malloc's smallest block


def _reader_for(cls: type) -> InsidesReader | None:
    return _inside_encoding if cls is loaded_class("tokenizers", "Encoding") else None


def _inside_encoding(encoding: Any) -> Insides:
    return Insides(_TOKEN_BYTES * len(encoding))


LIBRARY = Library(
    "tokenizers",
    _reader_for,
    remedies=(
        Remedy(
            "A tokenizer's result also has the text and offsets of every token, which take far more than the ids. "
            "Keep only the arrays, with `dict(batch)` or `batch['input_ids']`.",
            keeps=("tokenizers.Encoding",),
        ),
    ),
)
