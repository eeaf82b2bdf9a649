"""A refusal that says which arguments would mend it."""

from __future__ import annotations

from collections.abc import Mapping

from onnx_bev._errors import InputError


class NeedsArguments(InputError):
    """It shows the arguments as Python's. The command shows them as its flags.

    Args:
        problem: What is wrong, without a full stop.
        remedy: The start of a sentence that the arguments end, such as "To scale it, pass".
        arguments: Their values, by name.
    """

    def __init__(self, problem: str, remedy: str, arguments: Mapping[str, int | str]) -> None:
        super().__init__(problem, remedy, arguments)
        self.problem, self.remedy, self.arguments = problem, remedy, arguments

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.problem}. {self.remedy} {listed}"


class NeedsWidth(NeedsArguments):
    """The sweep plainly has `columns` columns, and the model another number."""

    def __init__(self, problem: str, remedy: str, columns: int) -> None:
        super().__init__(problem, remedy, {"columns": columns})
        self.columns = columns
