import os
import sys

import pytest
import torch as th

import sb3_quantum as sq
from sb3_quantum.evaluation import scores
from sb3_quantum.evaluation.player import Player
from tests.helpers import BREAKOUT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="games are shared among processes only on Linux")


@pytest.fixture
def model():
    return sq.QuantumDQN("QuantumCnnPolicy", BREAKOUT, buffer_size=10, seed=0)


@pytest.mark.parametrize(("backend", "processes"), [({}, 2), ({"noise": {"readout": 0.2}}, 2), ({"shots": 10}, 1)])
def test_processes_change_no_result(model, backend, processes, tmp_path, monkeypatch):
    sq.set_backend(model, **backend)
    alone = sq.evaluate(model, 3, protocol="strict", epsilon=0.5)
    new_episode, ended = Player.new_episode, []
    monkeypatch.setattr(Player, "new_episode", lambda *given: (tmp_path / str(os.getpid())).touch() or new_episode(*given))
    th.set_num_threads(2)
    generator = th.get_rng_state()
    assert sq.evaluate(model, 3, protocol="strict", epsilon=0.5, progress=ended.append) == alone
    assert ended == [1, 2, 3] and len(list(tmp_path.iterdir())) == processes and th.equal(th.get_rng_state(), generator)


def test_a_workers_error_arrives_as_it_was_raised(model, monkeypatch):
    monkeypatch.setattr(scores, "MAX_EPISODE_LENGTH", 3)
    th.set_num_threads(2)
    with pytest.raises(ValueError, match=r"^An episode of \S+ has not ended after 3 steps$"):
        sq.evaluate(model, 2)
