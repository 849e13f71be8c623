"""Play an agent: scores, traces and GIFs."""
