"""A Model: named layers and their parameters, and the means to run them."""
