"""Ways to write a formula: in the model language, or as typeset mathematics in LaTeX or HTML."""

import html
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import ClassVar

from backpass.compiler.explain.equations import Name
from backpass.compiler.ir.elementwise import OPERATORS
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.python_code import Binds, Code

GREEK = {
    unicodedata.name(letter).rpartition(" ")[2].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
GREEK |= {word.capitalize(): letter.upper() for word, letter in GREEK.items() if letter in "γδθλξπσυφψω"}
GREEK_WORDS = {letter: word for word, letter in GREEK.items()}


class Notation:
    """The model language."""

    symbols: ClassVar[dict[str, str]] = {"**": "^"}
    #: Whether a vector is a column. If not, it may stand on either side of a matrix.
    has_columns: ClassVar[bool] = False

    def symbol(self, symbol: str) -> str:
        return self.symbols.get(symbol, symbol)

    def finished(self, formula: str) -> str:
        return formula

    def name(self, name: Name) -> Code:
        return Code(str(name))

    def declared(self, name: Code, value: Node) -> Code:
        return Code(f"{name}: {value.type_text}")

    def number(self, value: float) -> Code:
        if math.isnan(value):
            return self.infix(Code("0"), "/", Code("0"))
        node = constant(value)
        return Code(node.op.numpy(node, []).text.removeprefix("np."))

    def string(self, text: str) -> Code:
        return Code(f'"{text}"')

    def negative(self, x: Code) -> Code:
        """-(a * b) is also (-a) * b."""
        return Code(self.symbol("-") + x.within(Binds.PRODUCT), min(max(x.binds, Binds.PRODUCT), Binds.SIGN))

    def infix(self, left: Code, operator: str, right: Code) -> Code:
        space = "" if operator == "**" else " "
        formula = self._joined(left, f"{space}{self.symbol(operator)}{space}", right, OPERATORS[operator])
        # These get brackets within a product or after a sign: -(a % b) is not -a % b.
        return Code(formula.text, Binds.SUM) if operator in ("//", "%") else formula

    def _joined(self, left: Code, between: str, right: Code, binds: Binds) -> Code:
        groups_left = binds in (Binds.SUM, Binds.PRODUCT)
        return Code(left.within(binds + (not groups_left)) + between + right.within(binds + 1), binds)

    def scaled(self, left: Code, right: Code) -> Code:
        """A product in which one factor is a single number."""
        return self.infix(left, "*", right)

    def product(self, left: Code, right: Code) -> Code:
        return self._joined(left, self.symbol(" @ "), right, Binds.PRODUCT)

    def outer(self, left: Code, right: Code) -> Code:
        return self.call("outer", left, right)

    def transposed(self, x: Code) -> Code:
        return self.call("transpose", x)

    def call(self, function: str, *args: Code) -> Code:
        return Code(f"{self.word(function)}({self.listed(args)})")

    def word(self, word: str) -> str:
        return word

    def listed(self, items: Sequence[Code]) -> str:
        return self.symbol(", ").join(item.text for item in items)

    def keyword(self, word: str, value: Code) -> Code:
        return Code(f"{self.word(word)} = {value}")

    def list(self, items: Sequence[Code]) -> Code:
        return Code(f"[{self.listed(items)}]")

    def index(self, x: Code, subscripts: Sequence[Code]) -> Code:
        return x.then(self.list(subscripts).text)

    def slice(self, *bounds: Code) -> Code:
        return Code(self.symbol(":").join(bound.text for bound in bounds or [Code("")] * 2))


class Typeset(Notation):
    """Mathematics. A subclass gives its markup, as format strings."""

    markup: ClassVar[dict[str, str]]
    has_columns = True

    def text(self, text: str) -> str:
        """A user's text, which stays text."""
        raise NotImplementedError

    def _mark(self, kind: str, *parts: object) -> str:
        return self.markup[kind].format(*parts)

    def finished(self, formula: str) -> str:
        """Brackets around a fraction are tall. LaTeX's own tall ones would keep a line from breaking."""
        parts, opened = re.split(r"([()])", formula), []
        for position, part in enumerate(parts):
            if part == "(":
                opened.append(position)
            elif part == ")" and self.symbol("fraction") in "".join(parts[(start := opened.pop()) : position]):
                parts[start], parts[position] = self.symbol("tall("), self.symbol("tall)")
        return "".join(parts)

    def word(self, word: str) -> str:
        return self._mark("upright", self.text(word))

    def string(self, text: str) -> Code:
        return Code(self._mark("code", self.text(text)))

    def name(self, name: Name) -> Code:
        """W1, p_h, h.W and mu get subscripts and Greek letters. Longer names stay as they were written."""
        letter = rf"(?P<letter>{'|'.join(GREEK)}|[^\W\d_])"
        parts = re.fullmatch(rf"{letter}(?P<below>\d*(?:_[^\W_]+)*)", name.word)
        parts = parts or re.fullmatch(rf"(?P<below>.+)\.{letter}", name.word)
        text = self._mark("italic", self.text(GREEK.get(parts["letter"], parts["letter"]) if parts else name.word))
        text = self._mark("prime", text) if name.is_new else text
        if parts and parts["below"]:
            text = self._mark("below", text, self.word(parts["below"].removeprefix("_")))
        if name.arguments:
            inside = (self.symbol(part) if isinstance(part, str) else self.name(part).text for part in name.arguments)
            text += f"({''.join(inside)})"
        return Code(self._mark("gradient", text) if name.is_gradient else text)

    def declared(self, name: Code, value: Node) -> Code:
        return name

    def number(self, value: float) -> Code:
        if not math.isfinite(value):
            return Code(self.symbol("inf") if value > 0 else self.word("NaN"))
        digits, _, exponent = (str(int(value)) if value < 1e9 and value % 1 == 0 else f"{value:.6g}").partition("e")
        if not exponent:
            return Code(digits)
        power = self.infix(Code("10"), "**", Code(str(int(exponent)).replace("-", self.symbol("-"))))
        return power if digits == "1" else self.scaled(Code(digits), power)

    def infix(self, left: Code, operator: str, right: Code) -> Code:
        if operator == "/":
            return Code(self._mark("fraction", left, right), Binds.POWER)
        if operator == "//":
            return Code(self._mark("floor", self.infix(left, "/", right)))
        if operator == "**":
            return Code(self._mark("above", self._base(left), right), Binds.POWER)
        formula = super().infix(left, operator, right)
        return Code(f"[{formula}]") if formula.binds == Binds.COMPARISON else formula

    def _base(self, x: Code) -> str:
        """What an exponent may follow. A gradient is a fraction."""
        is_gradient = x.text.startswith(self.markup["gradient"].format("\0").partition("\0")[0])
        return f"({x})" if is_gradient else x.within(Binds.ATOM)

    def scaled(self, left: Code, right: Code) -> Code:
        return self._joined(left, self.symbol("scaled"), right, Binds.PRODUCT)

    def outer(self, left: Code, right: Code) -> Code:
        return self.product(Code(left.within(Binds.SIGN)), self.transposed(right))

    def transposed(self, x: Code) -> Code:
        return Code(self._mark("above", self._base(x), self.symbol("transposed")), Binds.POWER)

    def call(self, function: str, *args: Code) -> Code:
        if function in ("sqrt", "abs"):
            return Code(self._mark(function, *args))
        if function in ("sigmoid", "normal"):
            return Code(f"{self.symbol(function)}({self.listed(args)})")
        return super().call({"maximum": "max", "minimum": "min"}.get(function, function), *args)


class Latex(Typeset):
    symbols = (
        {"*": r"\odot", "scaled": r" \cdot ", " @ ": r"\;", "transposed": r"\top", "~": r"\sim", " | ": r" \mid "}
        | {"<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", ":": "{:}", ", ": ",\\allowbreak "}
        | {"sigmoid": r"\sigma", "normal": r"\mathcal{N}", "inf": r"\infty ", "%": r"\bmod"}
        | {"fraction": r"\frac", "tall(": r"\biggl(", "tall)": r"\biggr)"}
    )
    markup = {
        "upright": r"\textrm{{{}}}",
        "italic": r"\textit{{{}}}",
        "code": r"\texttt{{{}}}",
        "prime": "{{{}'}}",
        "below": "{}_{{{}}}",
        "above": "{}^{{{}}}",
        "fraction": r"\frac{{{}}}{{{}}}",
        "gradient": r"\frac{{\partial \textit{{loss}}}}{{\partial {}}}",
        "sqrt": r"\sqrt{{{}}}",
        "floor": r"\left\lfloor {}\right\rfloor ",
        "abs": r"\lvert {}\rvert ",
    }
    LONGEST_UNBROKEN = 50  # characters
    ACCENTS: ClassVar = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030c", "`'^~=\"v", strict=True))

    def infix(self, left: Code, operator: str, right: Code) -> Code:
        is_long = operator == "/" and self._is_long(left, right)
        return Notation.infix(self, left, operator, right) if is_long else super().infix(left, operator, right)

    def call(self, function: str, *args: Code) -> Code:
        is_long = function == "sqrt" and self._is_long(*args)
        return Notation.call(self, function, *args) if is_long else super().call(function, *args)

    def _is_long(self, *parts: Code) -> bool:
        """No line breaks within a fraction or under a root."""
        return any(len(re.sub(r"\\[a-zA-Z]+|[{}]", "", part.text)) > self.LONGEST_UNBROKEN for part in parts)

    def text(self, text: str) -> str:
        return "".join(map(self._character, text))

    def _character(self, character: str) -> str:
        """pdflatex's own fonts have Latin and Greek. Any other character is written as its number."""
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if character in GREEK_WORDS:
            return rf"\ensuremath{{\{GREEK_WORDS[character]}}}"
        if character.isascii() and character.isprintable():
            return character if character.isalnum() or character in " .,:;()[]=+-/" else self._punctuation(character)
        if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in self.ACCENTS:
            return rf"\{self.ACCENTS[marks[0]]}{{{letter}}}"
        return rf"\texttt{{[U+{ord(character):04X}]}}"

    def _punctuation(self, character: str) -> str:
        return {"_": r"\_", "'": "'"}.get(character) or rf"{{\normalfont\ttfamily\symbol{{{ord(character)}}}}}"


class Html(Typeset):
    symbols = (
        {"*": "⊙", "scaled": " · ", " @ ": "\u2004", "transposed": "⊤", "~": "∼", "-": "−"}
        | {"<": "&lt;", ">": "&gt;", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
        | {"sigmoid": "σ", "normal": "<i>N</i>", "inf": "∞", "%": "mod"}
        | {"fraction": '"fraction', "tall(": '<span class="tall">(</span>', "tall)": '<span class="tall">)</span>'}
    )
    markup = {
        "upright": "{}",
        "italic": "<i>{}</i>",
        "code": "<code>{}</code>",
        "prime": "{}′",
        "below": "{}<sub>{}</sub>",
        "above": "{}<sup>{}</sup>",
        "fraction": '<span class="fraction"><span>{}</span><span>{}</span></span>',
        "gradient": '<span class="fraction gradient"><span>∂<i>loss</i></span><span>∂{}</span></span>',
        "sqrt": '√<span class="radicand">{}</span>',
        "floor": '<span class="tall">⌊</span>{}<span class="tall">⌋</span>',
        "abs": "|{}|",
    }

    def text(self, text: str) -> str:
        return html.escape(text)
