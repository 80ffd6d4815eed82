"""How many scored rows it takes to say anything of a model."""

FEWEST_SCORED = 10
ENOUGH_SCORED = 100  # To choose between two models by.
