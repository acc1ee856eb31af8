"""What exports cost where they are deployed. It needs `cc`, GNU `time` and `prlimit`.

`example`: the peak of the whole C program, beside the footprint and the inputs.
`workers`: what four processes that run one export hold of its weights.
`capped`: float32 SmolLM2 generates with its private memory capped.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import nbpasses as nbp
from benchmarks import inputs, models
from benchmarks.suites import SUITES, Case
from benchmarks.tables import MIB, markdown, rounded

WORKERS, CAP_BYTES, CACHE_TOKENS = 4, 128 * MIB, 2048

_WORKER = """
import sys, numpy, net
net.run(numpy.load("feed.npz"))
print(flush=True)
sys.stdin.read()
"""
_GENERATOR = """
import json, sys, numpy as np, net
state, tokens = net.new_state(), json.loads(sys.argv[1])
for _ in range(40):
    start = state.length
    feeds = {"input_ids": [tokens[start:]], "position_ids": [np.arange(start, len(tokens))]}
    feeds["attention_mask"] = np.ones((1, len(tokens)), np.int64)
    tokens.append(int(net.run(feeds, state=state)["logits"][0, -1].argmax()))
print(json.dumps([tokens, open("/proc/self/status").read()]))
"""


def _exported(case: Case, root: Path) -> tuple[nbp.Model, inputs.Feed]:
    feed = inputs.make(case.model, case.shape)
    model = nbp.compile(nbp.load(models.path(case.model), shapes=inputs.shapes(feed)), threads=1)
    model.export(root / "net")
    return model, feed


def example(root: Path, cases: Sequence[Case]) -> None:
    rows = []
    for case in cases:
        (model, feed), folder = _exported(case, root), root / "net"
        names = [value.name for value in model.graph.inputs]
        for number, name in enumerate(names):
            feed[name].tofile(folder / str(number))
        build = ["cc", "example.c", "libnet.so", "-Wl,-rpath,$ORIGIN", "-o", "example"]
        subprocess.run(build, cwd=folder, check=True)
        command = ["time", "--format=%M", "./example", *map(str, range(len(names)))]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
        peak, given = 1024 * int(done.stderr), sum(array.nbytes for array in feed.values())
        expected = model.footprint.total_bytes + given
        library = (folder / "libnet.so").stat().st_size
        sizes = (library, expected, peak, peak - expected)
        rows.append([str(case), *(f"{size / MIB:.1f}" for size in sizes)])
    header = ["MiB", "library", "footprint + inputs", "the example's peak", "difference"]
    print(markdown(header, rows, text_columns=1))


def workers(root: Path, case: Case) -> None:
    np.savez(root / "feed.npz", allow_pickle=False, **_exported(case, root)[1])
    weights, resident, proportional = root / "net/net.weights", 0, 0
    with ExitStack() as stack:
        command, pipe = [sys.executable, "-c", _WORKER], subprocess.PIPE
        started = [
            stack.enter_context(subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe))
            for _ in range(WORKERS)
        ]
        for process in started:
            assert process.stdout and process.stdout.readline()
        for process in started:
            mappings = Path(f"/proc/{process.pid}/smaps").read_text()
            pattern = rf"{re.escape(str(weights))}\n.*?^Rss: +(\d+).*?^Pss: +(\d+)"
            for rss, pss in re.findall(pattern, mappings, re.DOTALL | re.MULTILINE):
                resident, proportional = resident + 1024 * int(rss), proportional + 1024 * int(pss)
    sizes = (weights.stat().st_size, resident / WORKERS, proportional)
    whole, each, together = (rounded(size / MIB) for size in sizes)
    print(
        f"{case}: the weights are {whole} MiB; each of {WORKERS} workers has {each} MiB of them "
        f"resident, and all together hold {together} MiB."
    )


def capped(root: Path, path: Path) -> None:
    from transformers import AutoTokenizer

    up_to = {"past_sequence_length": CACHE_TOKENS}
    nbp.compile(nbp.load(path), carry="auto", up_to=up_to, threads=1).export(root / "net")
    tokenizer = AutoTokenizer.from_pretrained(path.parent)
    prompt = json.dumps(tokenizer.encode("The capital of France is"))
    command = ["prlimit", f"--data={CAP_BYTES}", sys.executable, "-c", _GENERATOR, prompt]
    # NumPy's BLAS would reserve a buffer for each core.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    tokens, status = json.loads(subprocess.check_output(command, cwd=root, env=environment))
    private = 1024 * int(status.split("VmData:")[1].split()[0])
    weights = (root / "net/net.weights").stat().st_size
    print(
        f"With {rounded(weights / MIB)} MiB of weights and private memory capped at "
        f"{CAP_BYTES // MIB} MiB, of which it used {rounded(private / MIB)} with Python and NumPy: "
        f"{tokenizer.decode(tokens)!r}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.deployed", description=__doc__)
    parser.add_argument("measure", choices=("example", "workers", "capped"))
    parser.add_argument(
        "--decoder", type=Path, help="default: SmolLM2, which takes minutes to make"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.measure == "example":
            example(Path(folder), SUITES["main"])
        elif arguments.measure == "workers":
            workers(Path(folder), Case("resnet50", inputs.usual_shape("resnet50")))
        else:
            capped(Path(folder), arguments.decoder or models.path("smollm2"))


if __name__ == "__main__":
    main()
