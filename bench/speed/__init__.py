"""The speed of a step, a layer or a prediction."""
