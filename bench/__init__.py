"""Races nnet against its peers. docs/performance.md gives the method."""
