"""The networks that all algorithms share: encoder, latents, circuit (or classical layers in its place), and head.

Start with ``designs``, which turns ``policy_kwargs`` into layers, and ``policy``, which fits those into SB3's policies.
"""
