"""What programs import from the modules of single distributions, and `torch.distributions` itself does not export."""

from lamina.distributions.multivariate import _batch_mahalanobis, _batch_mv
from lamina.distributions.relaxed import ExpRelaxedCategorical, LogitRelaxedBernoulli

__all__ = ["ExpRelaxedCategorical", "LogitRelaxedBernoulli", "_batch_mahalanobis", "_batch_mv"]
