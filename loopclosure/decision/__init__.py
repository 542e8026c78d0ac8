"""Deciding which matches are loops: a fitted model weighs each pair, and one sequential test adds that up."""
