"""An expression evaluated at a fit's estimates, with its standard errors by the delta method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl._utils.optional_imports import import_optional
from qdsl.autodiff import Differentiator, to_dense
from qdsl.data import Axes
from qdsl.errors import UsageError
from qdsl.model.program import Program
from qdsl.model.variables import Values
from qdsl.statistics import Fit
from qdsl.statistics.active_constraints import find_nonsmooth_margins
from qdsl.statistics.fit_statistics import compute_quantile


@dataclass(frozen=True, eq=False)
class Prediction:
    """The errors are parameter uncertainty only, and NaN where they are withheld."""

    values: Floats
    std_errors: Floats
    intervals: Floats
    axes: Axes = ()

    def to_frame(self) -> Any:
        """Return a pandas frame with a row for each element, indexed by label if the expression is a labelled list."""
        columns = (self.values, self.std_errors, self.intervals[..., 0], self.intervals[..., 1])
        index = self.axes[0].to_array() if self.values.ndim == 1 and self.axes and self.axes[0] else None
        data = dict(zip(("value", "std_error", "low", "high"), map(np.ravel, columns), strict=True))
        return import_optional("pandas", "notebook").DataFrame(data, index)


@np.errstate(all="ignore")
def predict_last_output(program: Program, values: Values, fit: Fit) -> Prediction:
    """Evaluate the last output of `program` at the estimates `values`, with errors from the covariance of `fit`."""
    output = program.outputs[-1]
    if output.node is None:
        raise UsageError("a prediction must be an array of numbers whose shape does not depend on the estimates")
    differentiator = Differentiator([variable for variable in program.variables if variable.kind == "real"])
    point = differentiator.differentiate_at(values)

    def compute_errors(node: Any) -> Floats:
        if differentiator.plan.get_step(node) is None:
            return np.zeros(node.shape)
        if fit.covariance is None:
            return np.full(node.shape, np.nan)
        jacobian = to_dense(point.compute_jacobian(node))
        variances = np.einsum("ij,ij->i", jacobian @ np.nan_to_num(fit.covariance), jacobian)
        is_withheld = jacobian[:, np.isnan(fit.covariance.diagonal())].any(axis=1)
        return np.where(is_withheld, np.nan, np.sqrt(np.maximum(variances, 0))).reshape(node.shape)

    predicted, errors = np.asarray(point.value(output.node), float), compute_errors(output.node)
    quantile = compute_quantile(fit.measures.get("degrees_of_freedom") if fit.has_t_tests else None)
    for margin in find_nonsmooth_margins([output.node]):
        if margin is None or (np.abs(point.value(margin)) < quantile * compute_errors(margin)).any():
            errors = np.full(predicted.shape, np.nan)
    intervals = np.stack([predicted - quantile * errors, predicted + quantile * errors], axis=-1)
    return Prediction(predicted, errors, intervals, program.compute_outputs(values)[0][output.name].axes)
