"""Determined trials: one shared training step, and what each family adds."""
