"""Which of `loss_args` and `model_args` each of a user's own functions takes."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from rsic.errors import InputError, some, suggestion
from rsic.spec.registry import Component, is_user_code
from rsic.spec.schema import Spec

# rsic itself passes a loss its logits and targets, and a model its sizes.
_POSITIONAL = {"loss": 2, "model": 1}


def with_arguments_assigned(spec: Spec) -> Spec:
    """The spec, whose trials now get only the arguments that their functions take. This runs the user's files."""
    taken: dict[str, Collection[str]] = {}
    for key, positional in _POSITIONAL.items():
        given = [name for each in (vars(spec), *spec.include) for name in each.get(f"{key}_args", ())]
        functions = list(filter(is_user_code, spec.listed(key))) if given else []
        names = {name: _keywords(Component.named(name), positional, given) for name in functions}
        known = list(dict.fromkeys(name for each in names.values() for name in each))
        if functions and (unknown := [name for name in given if name not in known]):
            raise InputError(
                f'{key}_args: {" or ".join(functions)} takes no argument "{unknown[0]}". '
                f"The arguments are: {some(known) or 'none'}.{suggestion(unknown[0], known)}"
            )
        taken |= names
    try:
        return spec.with_arguments(taken) if taken else spec
    except ValueError as error:
        raise InputError(str(error)) from None


def _keywords(component: Component, positional: int, given: list[str]) -> list[str]:
    function = component.load({})
    with component.blamed("has no signature that Python can read"):
        parameters: Mapping[str, Any] = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return given
    return [
        name
        for place, (name, each) in enumerate(parameters.items())
        if each.kind is each.KEYWORD_ONLY or (each.kind is each.POSITIONAL_OR_KEYWORD and place >= positional)
    ]
