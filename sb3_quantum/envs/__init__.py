"""Build and describe envs: the thesis's protocol for Atari games, the threaded emulators, and wrappers for small envs."""

import ale_py
import gymnasium

gymnasium.register_envs(ale_py)
