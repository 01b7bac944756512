"""How `--help` orders the commands and shows their flags, those of features too."""

from typing import Any

from typer.core import TyperArgument, TyperGroup, TyperOption

from harnessopt.views.options import DAILY, IMPROVE, REVIEW, SETUP

_PANELS = (DAILY, REVIEW, SETUP, IMPROVE)
_DAILY = ("init", "check", "eval", "run", "diff", "report", "revert")


class MainGroup(TyperGroup):
    """The group of all commands. Typer keeps the types of contexts and commands private."""

    def list_commands(self, ctx: Any) -> list[str]:
        """By panel. The daily commands are in the order of use, and the rest as they were added."""

        def place(name: str) -> tuple[int, int]:
            panel = getattr(self.commands[name], "rich_help_panel", None)
            return _rank(panel, _PANELS), _rank(name, _DAILY)

        return sorted(self.commands, key=place)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_types(self, ctx)
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        for one in filter(None, [command, *getattr(command, "commands", {}).values()]):
            _hide_types(one, ctx)
        return name, command, rest


def _rank(item: object, order: tuple[str, ...]) -> int:
    return order.index(item) if item in order else len(order)


def _hide_types(command: Any, ctx: Any) -> None:
    """Typer shows Python's types, such as `<bool>` beside a flag that takes no value."""
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
        elif isinstance(parameter, TyperOption) and parameter.metavar is None:
            shown = parameter.display_type(ctx).strip("<>")
            parameter.metavar = shown if "|" in shown else shown.upper()  # a choice, or a type
        elif isinstance(parameter, TyperArgument):  # its name is shown already
            vars(parameter)["display_type_rich"] = lambda ctx: None
