"""The networks that every algorithm shares: encoder, latents, circuit (or a classical core), head."""
