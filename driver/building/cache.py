"""Keeps the compiler's answers on disk. It is a pure function of its request, so that is the key."""

from collections.abc import Callable

from backpass.base.disk_cache import T, remembered, text_digest
from backpass.compiler.open_sizes import SizesNeeded
from backpass.compiler.pipeline import Compiled, Request, compile_source

COMPILER_PACKAGES = ("backpass.base", "backpass.compiler", "backpass.grammar", "backpass.runtime.core")


def answered_once(kind: str, request: Request, answer: Callable[[Request], T]) -> T:
    return remembered(kind, (text_digest(*COMPILER_PACKAGES), request), lambda: answer(request))


def compiled_once(request: Request) -> Compiled:
    """A model with open sizes asks for them in every run, so that answer is kept too."""
    answer = answered_once("modules", request, _module_or_sizes)
    if isinstance(answer, SizesNeeded):
        raise answer
    return answer


def _module_or_sizes(request: Request) -> Compiled | SizesNeeded:
    try:
        return compile_source(request)
    except SizesNeeded as needed:
        return needed
