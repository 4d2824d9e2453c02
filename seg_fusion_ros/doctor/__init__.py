"""Examines cameras and a rig, live or in a bag, and names a fix for each problem."""

from dataclasses import dataclass, field


@dataclass
class Section:
    """What the doctor says of one camera, expert or node."""

    title: str
    facts: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    """Each keeps an expert from being fused, or makes its labels wrong."""
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        entries = [
            *self.facts.items(),
            *(("ERROR", text) for text in self.errors),
            *(("WARNING", text) for text in self.warnings),
        ]
        shown = (self.title, *(f"  {key:<12} {text}" for key, text in entries))
        return list(map(printable, shown))


def printable(text: str) -> str:
    """Frame ids and formats come from the network, and must not drive the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
