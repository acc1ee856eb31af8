"""Every refusal is an `Error` that names the file, op or value, the cause and the way out."""


class Error(Exception):
    """Base of every error that nbpasses raises on purpose."""


class FormatError(Error):
    """A model file cannot be read or written."""


class GraphError(Error):
    """A graph breaks a rule of the IR."""


class ShapeError(GraphError):
    """An op cannot take the shapes or dtypes that it is given."""


class PassError(Error):
    """A pass is unknown, is misused or left a broken graph."""


class PlanError(Error):
    """No safe memory plan can be made."""


class BudgetError(PlanError):
    """No plan fits a budget. `least_bytes` is the least value of it that a plan would fit."""

    def __init__(self, message: str, least_bytes: int = 0) -> None:
        super().__init__(message)
        self.least_bytes = least_bytes


class InputError(Error):
    """An argument or input array is not what was expected."""


class UnsupportedError(Error):
    """The graph needs an op or a weight that is not there."""
