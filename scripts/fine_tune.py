"""Train a shipped or exported agent further, under noise or not, and export it.

python scripts/fine_tune.py hybrid-pong tuned --noise fake_manila --shots 100
"""

import argparse

from sb3_quantum import export_agent, load_agent, set_backend
from sb3_quantum.cli.agents import parse_noise

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("agent")
parser.add_argument("out")
parser.add_argument("--noise", type=parse_noise, help="rates (depolarizing=0.01,readout=0.02) or a fake backend")
parser.add_argument("--shots", type=int)
parser.add_argument("--steps", type=int, default=40_000, help="the first learning_starts of them only refill the buffer")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

model = load_agent(arguments.agent, seed=arguments.seed)
first, rate = model.num_timesteps, model.lr_schedule(1)
model.lr_schedule = lambda _: rate / 10 * max(1 - (model.num_timesteps - first) / arguments.steps, 0)
model.return_floor = False  # it would take lucky shots for skill
set_backend(model, noise=arguments.noise, shots=arguments.shots)
model.learn(arguments.steps, reset_num_timesteps=False)
print("training scores:", [episode["r"] for episode in model.ep_info_buffer])
export_agent(model, arguments.out, episodes=0, bare=True)
