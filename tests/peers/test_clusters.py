"""The cluster strategy gives what Paddle Inference logs."""

import math
import re
import subprocess
import sys

import nbpasses as nbp
from benchmarks import models
from nbpasses.analysis import Variable
from nbpasses.passes.storage.reuse_clusters import clusters

LOG_CLUSTERS = """
import sys
from paddle import inference
config = inference.Config(sys.argv[1], sys.argv[1].replace(".pdmodel", ".pdiparams"))
config.switch_ir_optim(False)
config.enable_memory_optim()
inference.create_predictor(config)
"""


def declared_variables(block):
    """As Paddle counts them: with results that are never made, and a feed that never dies."""
    variables = {}
    for position, op in enumerate(block.ops):
        for name in op.reads + op.writes:
            declared = block.variables[name]
            if declared.persistable:
                continue
            size = math.prod(dim for dim in declared.shape if isinstance(dim, int))
            new = Variable(name, [], size * declared.dtype.itemsize, position, position)
            variable = variables.setdefault(name, new)
            variable.last = len(block.ops) if op.type == "feed" else max(variable.last, position)
    fetched = {name for op in block.ops if op.type == "fetch" for name in op.reads}
    return [variable for name, variable in variables.items() if name not in fetched]


def test_clusters_of_the_text_classifier():
    path = models.path("cls", "pdmodel")
    command = [sys.executable, "-c", LOG_CLUSTERS, path]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    theirs = sorted(map(int, re.findall(r"Cluster name : \S+ +size: (\d+)", log)))
    ours = clusters(declared_variables(nbp.Program.load(path).blocks[0]))
    assert len(theirs) > 3 and sorted(members[0].nbytes for members in ours) == theirs
    pipeline = nbp.DfgPassManager([("memory_optimize_pass", {"strategy": "cluster"})])
    assert pipeline.run(nbp.load(path))[0].bytes_after <= sum(theirs)
