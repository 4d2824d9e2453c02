"""What is known of a model, and from where. What nobody has told is asked for, never guessed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from seg_fusion_ros.errors import SetupError, listed


@dataclass
class Facts:
    """By the name of the flag that gives each. The first source to tell one counts."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    questions: list[str] = field(default_factory=list)

    def learn(self, origin: str, **facts: object) -> None:
        for key, value in facts.items():
            if value is not None and key not in self.values:
                self.values[key], self.origins[key] = value, origin

    def insist(self, origin: str, key: str, value: object) -> None:
        """The model leaves no choice, so only a flag that differs is an error."""
        if self.origins.get(key, "").startswith("--") and self.values[key] != value:
            raise SetupError(
                f"{self.origins[key]}: {origin} fixes the {key} at {shown(value)}; leave it out"
            )
        self.values[key], self.origins[key] = value, origin

    def need(self, key: str, question: str) -> Any:
        if key not in self.values:
            self.questions.append(f"  {question}")
        return self.values.get(key)

    def ask(self, model: str) -> None:
        """All the open questions at once."""
        if self.questions:
            raise SetupError(
                f"{model}: does not tell how it is used. Add:\n{listed(self.questions)}"
            )


def shown(value: object) -> str:
    if isinstance(value, tuple | list):
        items = [f"{item:.4g}" if isinstance(item, float) else str(item) for item in value]
        return ", ".join(items[:8]) + (f" ({len(items)} in all)" if len(items) > 8 else "")
    return str(value)


def numbered_apart(names: Sequence[str]) -> list[str]:
    """Published lists repeat names, and a rig must be able to tell them apart."""
    seen: Counter[str] = Counter()
    apart = []
    for name in map(str.strip, names):
        seen[name.casefold()] += 1
        apart.append(f"{name} {seen[name.casefold()]}" if seen[name.casefold()] > 1 else name)
    return apart
