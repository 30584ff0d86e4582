"""Outcomes: what was answered for each row that has a caller's id, and the label that came for it.

Each version has a log of its answers. Beside those, an ensemble has keyed logs, in which one id is found
quickly: its predictions' times, its labels, and whether a queue has asked for it. Which prediction a label
belongs to is decided when they are read, so it does not matter which replica stores what first.
"""
