"""Explanations of an answer: how much each member contributed, and how much each input did."""
