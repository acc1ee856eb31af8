"""Check real models that carry state against ONNX Runtime: `python -m benchmarks.state [NAME ...]`.

Each decoder generates greedily in ONNX Runtime, in nbpasses with its cache fed back by hand, and in
nbpasses with `carry`. The three must give the same tokens. Narrow caches are only reported.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import nbpasses as nbp
from benchmarks import engines, models
from benchmarks.inputs import Feed

TOKENS = 24
# "The capital of France is", in each model's own tokens. The other two start with their own marks.
PROMPTS = {
    "smollm2": [504, 3575, 282, 4649, 314],
    "distilgpt2-with-past": [464, 3139, 286, 4881, 318],
    "t5-small": [0],
    "whisper-tiny": [50258, 50259, 50359, 50363],
}
# "translate English to German: The house is wonderful."
T5_SOURCE = [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]

#: From one call's inputs, less the cache, to the last token's logits.
Step = Callable[[Feed], Any]


def encoded(name: str) -> Feed:
    """The inputs that come from the encoder, if there is one."""
    encoder = models.path(name).with_name("encoder_model.onnx")
    if name == "t5-small":
        source = np.array([T5_SOURCE])
        mask = np.ones_like(source)
        (states,) = engines.onnxruntime_session(encoder).run(
            None, {"input_ids": source, "attention_mask": mask}
        )
        return {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    if name == "whisper-tiny":
        features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
        return {
            "encoder_hidden_states": engines.onnxruntime_session(encoder).run(
                None, {"input_features": features}
            )[0]
        }
    return {}


def by_hand(session: Any) -> Step:
    """ONNX Runtime's usual loop, for its session or ours."""
    inputs = {each.name: each.shape for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    cache = {
        name: np.zeros((1, shape[1], 0, shape[3]), np.float32)
        for name, shape in inputs.items()
        if name.startswith("past")
    }

    def step(feeds: Feed) -> Any:
        has_cache = any(array.size for array in cache.values())
        feeds = feeds | cache | {"use_cache_branch": np.array([has_cache])}
        logits, *presents = session.run(names, {name: feeds[name] for name in inputs})
        for name, array in zip(names[1:], presents, strict=True):
            if not (has_cache and ".encoder." in name):
                cache[name.replace("present", "past_key_values")] = array
        return logits[0, -1]

    return step


def carried(path: Any, cache: str | None = None) -> Step:
    last = {"logits": np.s_[0, -1]}
    model = nbp.compile(nbp.load(path), threads=1, carry="auto", cache=cache, outputs=last)
    state, names = model.new_state(), {value.name for value in model.graph.inputs}
    return lambda feeds: model.run({k: feeds[k] for k in names & set(feeds)}, state=state)["logits"]


def generate(step: Step, prompt: list[int], others: Feed) -> tuple[list[int], Any, float]:
    """The new tokens, their logits, and the median CPU time of a call."""
    tokens, logits, seconds, done = list(prompt), [], [], 0
    for _ in range(TOKENS):
        feeds = {
            "input_ids": np.array([tokens[done:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(done, len(tokens))[None],
        }
        start, done = time.process_time(), len(tokens)
        logits.append(step(feeds | others))
        seconds.append(time.process_time() - start)
        tokens.append(int(logits[-1].argmax()))
    return tokens[len(prompt) :], np.array(logits), float(np.median(seconds))


def check_decoder(name: str) -> bool:
    path, others = models.path(name), encoded(name)
    wanted, exact, seconds = generate(
        by_hand(engines.onnxruntime_session(path)), PROMPTS[name], others
    )
    print(f"{name}: ONNX Runtime takes {1e3 * seconds:.1f} ms a token")
    ways: dict[str, Callable[[], Step]] = {
        "by hand": lambda: by_hand(nbp.InferenceSession(path, threads=1)),
        "with carry": lambda: carried(path),
        "cache in float16": lambda: carried(path, "float16"),
        "cache in int8": lambda: carried(path, "int8"),
    }
    agree = []
    for way, make in ways.items():
        tokens, logits, seconds = generate(make(), PROMPTS[name], others)
        agree.append(tokens == wanted)
        same = int(np.cumprod(np.equal(tokens, wanted)).sum())  # Later logits follow other tokens.
        error = np.abs(logits - exact)[: same + 1].max() / np.abs(exact).max()
        print(
            f"  {way}: {same} of {TOKENS} tokens, error {error:.1e}, {1e3 * seconds:.1f} ms a token"
        )
    return all(agree[:2])


def check_silero() -> bool:
    """A hum whose pitch wanders, switched on and off, which it takes for a voice now and then."""
    path, moments = models.path("silero-vad"), np.arange(64 * 576) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(9 * moments)) / 16000
    hum = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 20))
    chunks = (0.2 * hum * (np.sin(7 * moments) > 0)).astype(np.float32).reshape(-1, 1, 576)
    session, theirs = engines.onnxruntime_session(path), np.zeros((2, 1, 128), np.float32)
    model = nbp.compile(nbp.load(path), threads=1, carry="auto")
    state, pairs = model.new_state(), []
    for chunk in chunks:
        feeds = {"input": chunk, "sr": np.array(16000)}
        wanted, theirs = session.run(None, feeds | {"state": theirs})
        pairs.append((model.run(feeds, state=state)["output"].item(), wanted.item()))
    ours, exact = np.array(pairs).T
    error = float(np.abs(ours - exact).max())
    print(
        f"silero-vad: error {error:.1e} in probabilities of {exact.min():.2f} to {exact.max():.2f}"
    )
    return error < 1e-4


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*PROMPTS, "silero-vad"]
    passed = [check_silero() if name == "silero-vad" else check_decoder(name) for name in chosen]
    sys.exit(not all(passed))
