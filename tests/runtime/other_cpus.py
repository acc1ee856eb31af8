"""`run` checks kernels; `neon` lists their vector instructions on ARM. `all` takes every case."""

import sys

from llvmlite import binding, ir

import nbpasses as nbp
from nbpasses.kernels.emit.processor import NAMED
from nbpasses.kernels.emit.target import TARGET, targeting
from tests.runtime import attention_cases, narrow_cases

ARM = NAMED["armv8.0-linux"]


def sample():
    """Compiling takes the time, so each kernel gets one case whose last vector is not full."""
    from tests.runtime.kernel_cases import CASES

    wanted = (
        "conv-(2,17,7,11)",
        "depthwise-(2,17,9,14)",
        "winograd4-(1,16,",
        "attention-3-70-45-20-28-(70,45)",
        "rowwise-softmax-(2,9,83)",
        "rowwise-softmax-(2,21,9,19)-axis=1-layout=ring",
        "filter-pool2d-(2,3,15,22)-kernel=3-stride=2",
        "elementwise-through_bytes-(2,19,21)",
        "elementwise-through_halves-(23,150)",
        "elementwise-integers-(2,19,21)",
        "scatter-put-(2,9,37)-(2,14,37)-(1,14,1)-1-reduce=add",
        "copy-woven-(2,7,301,3)-int8",
        "matmul-scores-(2,9,7,16)",
        "matmul-points-(2,9,37,4)",
        "top_k-best-(2,9,333)-7",
        "accumulate-mean-(2,9,7,83)",
    )
    return [next(name for name in CASES if name.startswith(start)) for start in wanted]


def narrow_sample(everything):
    """Without VNNI, bytes are multiplied as 16-bit integers, so these take every fallback."""
    return narrow_cases.CASES if everything else ("bfloat16", "int4 in blocks")


def run(everything):
    from tests.runtime.kernel_cases import CASES, check_case
    from tests.runtime.test_dtypes import check_every_half

    for name in CASES if everything else sample():
        check_case(name, 0, 1)
        check_case(name, 5, 3)
    check_every_half()
    for name in narrow_sample(everything):
        narrow_cases.check_layer(name)
    for name in attention_cases.CASES if everything else ("float16, a token", "int8 in int16"):
        attention_cases.check_attention(name)
    return f"{TARGET.lanes} lanes"


def neon(everything):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    with targeting(ARM):
        lines = assembly(variants(everything))
    return " ".join({line.split()[0] for line in lines if ".4s" in line})


def variants(everything):
    from nbpasses.kernels.common.mapping import mapping_for
    from nbpasses.program.binder import Binder
    from nbpasses.program.dispatch import serve
    from nbpasses.program.interpreter import interpret, run_slices
    from tests.runtime.kernel_cases import CASES, plan_of

    found = {(interpret,), (serve,), (run_slices,), *map(mapping_for, ("tanh", "sin", "pow"))}
    plans = [plan_of(name, 0, 1) for name in (CASES if everything else sample())]
    graphs = (narrow_cases.layer(name)[0] for name in narrow_sample(everything))
    for plan in (*plans, *(nbp.compile(graph).plan for graph in graphs)):
        binder = Binder(plan, {})
        found |= {call.variant for s in plan.steps for call in s.kind.launches(binder, s)}
    return found


def assembly(wanted):
    from nbpasses.program.jit import emit_function

    module = ir.Module()
    for number, variant in enumerate(wanted):
        emit_function(module, f"kernel{number}", variant)
    parsed = binding.parse_assembly(str(module))
    parsed.triple = ARM.triple
    parsed.verify()
    machine = binding.Target.from_triple(ARM.triple).create_target_machine(features="+neon", opt=0)
    return machine.emit_assembly(parsed).splitlines()


if __name__ == "__main__":
    sys.stdout.write({"run": run, "neon": neon}[sys.argv[1]]("all" in sys.argv))
