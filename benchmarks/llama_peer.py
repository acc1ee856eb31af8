"""llama.cpp, for `benchmarks.generation`. It runs in a Python that has llama-cpp-python and gguf.

`python -m benchmarks.llama_peer MODEL FOLDER` writes a Llama from Hugging Face's files as GGUF.
"""

import ctypes
import json
import sys
from pathlib import Path

import llama_cpp
import numpy as np
from numpy.typing import NDArray

_NARROW = {
    "Q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "Q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


class Decoder:
    def __init__(self, path: Path, threads: int, capacity: int, flash_attention: bool) -> None:
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = capacity
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self._context = llama_cpp.llama_init_from_model(model, options)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        listed = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(
            self._context, llama_cpp.llama_batch_get_one(listed, len(tokens))
        ):
            raise RuntimeError("llama.cpp could not decode")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._words,))

    def reset(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)


def _write_float32(source: Path, path: Path) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  It teaches NumPy the bfloat16 that the weights are stored in.
    from safetensors.numpy import load_file

    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(source / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring features, and Hugging Face the halves of a head.
            halves = weight.reshape(count, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(source: Path, folder: Path) -> None:
    _write_float32(source, wide := folder / "float32.gguf")
    for name, file_type in _NARROW.items():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype, options.nthread = file_type, 1
        target = folder / f"{name}.gguf"
        if llama_cpp.llama_model_quantize(bytes(wide), bytes(target), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not write {target}")


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
