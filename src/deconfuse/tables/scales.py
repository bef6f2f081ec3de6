"""The order of an ordinal target that is text."""

import re

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import hint, listing
from deconfuse.tables.encoding.labels import coded_labels

_OPPOSITES = [
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("unsatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("unhappy", "happy"),
    ("unimportant", "important"),
    ("negative", "positive"),
    ("difficult", "easy"),
    ("oppose", "support"),
    ("bad", "good"),
    ("worse", "better"),
    ("low", "high"),
    ("small", "large"),
]
_DEGREES = ["slightly ", "somewhat ", "", "very ", "much ", "strongly ", "extremely ", "completely "]
_MIDDLES = ["neutral", "undecided", "same", "unchanged", "medium", "middle", "moderate", "average", "normal"]
# Each from its lowest level to its highest.
SCALES = [
    *(
        [
            *(degree + low for degree in reversed(_DEGREES)),
            *(*_MIDDLES, f"neither {high} nor {low}", f"neither {low} nor {high}"),
            *(degree + high for degree in _DEGREES),
        ]
        for low, high in _OPPOSITES
    ),
    [
        "never",
        "almost never",
        "rarely",
        "seldom",
        "occasionally",
        "sometimes",
        "often",
        "very often",
        "always",
    ],
    ["absent", "none", "minimal", "mild", "moderate", "marked", "severe", "very severe", "extreme"],
    ["none", "very low", "low", "medium", "moderate", "high", "very high"],
    ["terrible", "very poor", "poor", "fair", "average", "good", "very good", "excellent"],
    ["not at all", "a little", "slightly", "somewhat", "moderately", "quite a bit", "very", "extremely"],
    ["no", "maybe", "yes"],
]


def ordered_levels(name: str, values: np.ndarray) -> tuple[str, ...]:
    """The labels from the lowest up: as the column declares them, by their numbers, or on a usual scale."""
    if declared := hint(values, "levels"):
        return tuple(declared)
    labels = coded_labels(name, values)[0]
    numbers = {float(found[0]): label for label in labels if (found := re.match(r"-?\d+(\.\d+)?", label))}
    if len(numbers) == len(labels):
        return tuple(numbers[number] for number in sorted(numbers))
    words = {" ".join(re.split(r"[\s_-]+", label.casefold())): label for label in labels}
    for scale in SCALES:
        if len(words) == len(labels) and set(words) <= set(scale):
            return tuple(words[word] for word in scale if word in words)
    raise InputError(
        f"The target {name!r} has {listing(sorted(labels))}, whose order is unknown. Give an ordered pandas "
        "Categorical, or number the levels. For labels that have no order, use a classifier."
    )
