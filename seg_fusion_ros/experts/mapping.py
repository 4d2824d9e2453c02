"""A rig's map from an expert's classes onto its own, many to one."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from seg_fusion_ros.experts.card import EVENLY, Card
from seg_fusion_ros.experts.classes import (
    MAX_CLASSES,
    OTHER,
    ClassName,
    SemanticClass,
    is_catch_all,
    some_of,
)

_Sources = Annotated[
    tuple[ClassName, ...],
    Field(min_length=1, max_length=MAX_CLASSES),
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
]
ClassMap = Annotated[dict[ClassName, _Sources], Field(max_length=MAX_CLASSES)]
"""By the rig's class, those of the expert that count as it."""


def mapped(card: Card, classes: Sequence[SemanticClass], given: ClassMap | None) -> Card:
    """The card as this rig's expert publishes it. Raises ValueError with the cause and cure."""
    ours = {entry.name.casefold(): entry for entry in classes}
    targets = {name.casefold(): ours.get(name.casefold()) for name in card.class_names}
    spare = [name for name in card.class_names if targets[name.casefold()] is None]
    if given is None and not spare:
        return card
    if given is None and not all(map(is_catch_all, spare)):
        raise ValueError(
            f"the model has other classes than the rig: it adds {some_of(spare)}; map them, as "
            f"in classes: {{{classes[-1].name}: [{spare[0]}]}}, or give classes: {{}} to merge "
            "them into the rest"
        )
    targets |= _explicit(given or {}, card.class_names, ours)
    if not any(target and not is_catch_all(target.name) for target in targets.values()):
        raise ValueError("none of the model's classes is one of the rig's; map some")
    rest = next((entry for entry in classes if is_catch_all(entry.name)), None)
    if rest is None and set(classes) - set(targets.values()):
        rest = SemanticClass(name=OTHER, color=(0, 0, 0))
    return _merged(card, [target or rest for target in targets.values()])


def _explicit(
    given: ClassMap, own: Sequence[str], ours: Mapping[str, SemanticClass]
) -> dict[str, SemanticClass]:
    known, targets = [name.casefold() for name in own], {}
    for target, sources in given.items():
        if target.casefold() not in ours:
            raise ValueError(
                f"the rig has no class '{target}'; {_hint(target, list(ours))}. "
                "Write RIG_CLASS: [MODEL_CLASS, ...]"
            )
        for source in sources:
            if source.casefold() not in known:
                raise ValueError(f"the model has no class '{source}'; {_hint(source, known)}")
            if source.casefold() in targets:
                raise ValueError(f"the model's class '{source}' is mapped twice; remove one")
            targets[source.casefold()] = ours[target.casefold()]
    return targets


def _merged(card: Card, targets: Sequence[SemanticClass | None]) -> Card:
    """Classes keep the network's order, so that reordering the rig's keeps a calibration."""
    classes = tuple(dict.fromkeys(filter(None, targets)))
    if len(classes) < 2:
        raise ValueError("all of the model's classes become one; leave some out of it")
    places = [classes.index(target) if target else EVENLY for target in targets]
    outputs = card.weights.channels or range(len(places))
    channels = tuple(EVENLY if output == EVENLY else places[output] for output in outputs)
    meanings = [[_meaning(entry.name) for entry in own] for own in (classes, card.classes)]
    card = card.model_copy(update={"classes": classes})
    if meanings[0] == meanings[1] and places == list(range(len(places))):
        return card
    card = card.model_copy(
        update={"weights": card.weights.model_copy(update={"channels": channels})}
    )
    return card.model_copy(update={"calibration": card.valid_calibration})


def _meaning(name: str) -> str:
    return OTHER if is_catch_all(name) else name.casefold()


def _hint(typed: str, names: list[str]) -> str:
    near = difflib.get_close_matches(typed.casefold(), names, n=1)
    return f"did you mean '{near[0]}'?" if near else f"it has {some_of(names)}"
