"""A logistic regression on sparse features, for the TF-IDF baseline."""

from typing import Any

import numpy as np
import scipy
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from nlptrials.tasks.outputs import Array

MOST_ROTATED_ROWS = 2000
JITTER = 1e-9  # Lets rows that repeat each other be factorised.


# L-BFGS works on a few long vectors, where a second BLAS thread only spins.
@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def class_probabilities(features: Any, targets: Array, scored: Any) -> tuple[Array, Array]:
    """The classes that occur in `targets`, and each one's probability for the scored rows."""
    model = LogisticRegression(C=10, max_iter=200)
    rows, columns = features.shape
    if rows > min(MOST_ROTATED_ROWS, columns // 2):
        model.fit(features, targets)
    else:
        # The best weights are a mix of the rows. So the same fit is found, several times sooner,
        # in a basis of one direction for each row.
        gram = (features @ features.T).toarray() + JITTER * np.eye(rows)
        lower = scipy.linalg.cholesky(gram, lower=True)
        model.fit(lower, targets)
        mix = scipy.linalg.solve_triangular(lower.T, model.coef_.T)  # [rows, classes]
        model.coef_, model.n_features_in_ = (features.T @ mix).T, columns
    return model.classes_, model.predict_proba(scored)
