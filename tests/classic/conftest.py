import pytest
from sklearn import datasets

import jnn


@pytest.fixture(params=["iris", "wine", "breast_cancer", "digits", "heart_scale"])
def real_data(request):
    """As it comes, with features of very unequal scale."""
    if request.param == "heart_scale":
        return jnn.data.read_libsvm(request.getfixturevalue("outside_data") / "libsvm/heart_scale")
    return getattr(datasets, f"load_{request.param}")(return_X_y=True)
