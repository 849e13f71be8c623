import os

import pytest
import torch as th

# No test may reach the real Hub. The tests of the Hub start their own server, and point the client at it.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _reproducible():
    th.set_num_threads(1)
    th.manual_seed(0)
