"""A Recipe: the settings that say how a model is trained."""
