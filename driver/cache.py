"""Keeps the compiler's answers on disk. It is a pure function of its request, so that is the key."""

from collections.abc import Callable

from backpass.compiler.pipeline import Compiled, Request, compile_source
from backpass.runtime.disk_cache import T, remembered, text_digest

COMPILER_PACKAGES = ("backpass.compiler", "backpass.grammar", "backpass.runtime.core")


def answered_once(kind: str, request: Request, answer: Callable[[Request], T]) -> T:
    return remembered(kind, (text_digest(*COMPILER_PACKAGES), request), lambda: answer(request))


def compiled_once(request: Request) -> Compiled:
    return answered_once("modules", request, compile_source)
