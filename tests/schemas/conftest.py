import pytest
from tables import make_rank2_frame

import subspace_fill as sf


@pytest.fixture(scope="module")
def model():
    return sf.fit(make_rank2_frame(400), rank=2, bounds={"a": (0, 20)})
