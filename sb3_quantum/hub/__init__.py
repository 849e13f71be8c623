"""Export, load and publish an agent together with its env."""
