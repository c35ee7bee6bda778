"""A Learner joins a model, a recipe, a training state and a task."""
