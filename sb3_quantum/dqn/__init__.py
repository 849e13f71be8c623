"""DQN: the policies, the learner and its replay buffer."""
