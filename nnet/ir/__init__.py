"""The language between layers and back ends: tensors, parameters and operations."""
