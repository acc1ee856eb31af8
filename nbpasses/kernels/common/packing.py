"""The size of weights once they are packed, known without reading them."""

from collections.abc import Hashable, Sequence

from nbpasses.plan.constants import as_weight
from nbpasses.plan.kind import Held, as_stored
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.plan.tensors import Tensor

# The floats of the widest vector on any processor.
MOST_LANES = 16
# The most filters in one panel: the widest tile has four vectors.
WIDEST_PANEL = 4 * MOST_LANES


def in_vectors(count: int) -> int:
    """The count, rounded up to fill the widest vectors."""
    return -(-count // MOST_LANES) * MOST_LANES


def with_packed(step: Step, packed: Sequence[Tensor], nbytes: int, *layout: Hashable) -> Held:
    """One array that is made from `packed`, and the step's other constants as they are stored."""
    key = (layout, *(as_weight(tensor).key for tensor in packed))
    buffers = {tensor.buffer for tensor in packed}
    return {key: nbytes} | as_stored(each for each in step.inputs if each.buffer not in buffers)


def panel_bytes(groups: int, depth: int, filters: int, biases: int = 1) -> int:
    """For groups of `filters` that each have `depth` weights, over all of their taps."""
    return 4 * groups * (depth + biases) * in_vectors(filters)


def split_bias(step: Step, channel_axis: int) -> tuple[list[Tensor], Sequence[EpilogueOp]]:
    """A leading constant for each channel is packed with the weights, where it costs least."""
    if step.epilogue and step.epilogue[0].op == "add" and step.epilogue[0].operand is not None:
        bias = step.inputs[step.epilogue[0].operand]
        vector = bias.view([bias.shape[channel_axis]], [bias.strides[channel_axis]])
        if bias.is_constant and bias.nbytes == vector.nbytes:
            return [vector], step.epilogue[1:]
    return [], step.epilogue
