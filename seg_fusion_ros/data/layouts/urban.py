"""The twelve classes to which Blum et al. 2018 reduce both Cityscapes and SYNTHIA."""

from collections.abc import Mapping, Sequence

CLASSES = (
    "void",
    "sky",
    "building",
    "road",
    "sidewalk",
    "fence",
    "vegetation",
    "pole",
    "vehicle",
    "traffic sign",
    "person",
    "bicycle",
)


def id_table(published_ids: Mapping[str, Sequence[int]], count: int) -> list[int]:
    """For each of `count` published ids, the place of its class. Those not given are void."""
    names = list(dict.fromkeys([*CLASSES, *published_ids]))
    places = {one: names.index(name) for name, ids in published_ids.items() for one in ids}
    return [places.get(one, 0) for one in range(count)]
