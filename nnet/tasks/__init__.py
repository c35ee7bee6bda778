"""A task is a kind of target, a metric, and a way to present predictions."""
