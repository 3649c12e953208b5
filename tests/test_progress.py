import sys
from types import ModuleType

import numpy as np
import pytest
from simulations import mask_at_random, simulate_curve, to_frame

import subspace_fill as sf
from subspace_fill import progress


@pytest.mark.parametrize(("environment", "is_shown"), [("terminal", True), ("notebook", True), ("script", False)])
def test_progress_is_shown_only_interactively(environment, is_shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: environment == "terminal")
    if environment == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    rng = np.random.default_rng(0)
    sf.fill(to_frame(mask_at_random(simulate_curve(200, rng), 0.1, rng)))
    printed = capsys.readouterr()
    progress_output, other_output = (
        (printed.out, printed.err) if environment == "notebook" else (printed.err, printed.out)
    )
    assert other_output == ""
    assert "Fitting mixtures" in progress_output if is_shown else progress_output == ""
