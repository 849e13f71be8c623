algo: dqn
env: BreakoutNoFrameskip-v4
env_kwargs: null
seed: 0
