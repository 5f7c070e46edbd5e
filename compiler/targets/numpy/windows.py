"""Products that read windows or give them. Neither holds all its windows, which are many times their image."""

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.movement import Reshape, Transpose
from backpass.compiler.ir.node import Node, topological
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.python_code import Binds, Code, call, infix, shape_code
from backpass.compiler.ir.reductions import Contract
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM, terms_of
from backpass.compiler.ir.windows import OverlapAdd, Sliding, Windows, before_reshaping
from backpass.compiler.passes.rewrite import Rewriter


def are_windows(x: Node) -> bool:
    while isinstance(x.op, Reshape | Transpose):
        x = x.args[0]
    return isinstance(x.op, Windows)


def product_of_windows(node: Node, op: Contract, args: Sequence[Code], matmul: Sequence[str]) -> Code:
    *letters, result = op.subscripts(node)
    a, b = (0, 1) if are_windows(node.args[0]) else (1, 0)
    code = call("einsum_in_pieces", f'"{letters[a]},{letters[b]}->{result}"', args[a], args[b], *matmul)
    return infix(code, "/", Code("rows"), Binds.PRODUCT) if op.over_rows else code


@dataclass(frozen=True)
class OverlapAddOfProduct(Sliding):
    """Its operands are the product's."""

    product: Contract
    terms: int  # of the product

    def numpy(self, node: Node, args: Sequence[Code], matmul: str | None = None) -> Code:
        left, right, result = self.product.subscripts(node)
        shape, keywords = shape_code(node.shape, node.batched), self._keywords(node)
        keywords |= {"matmul": matmul} if matmul else {}
        return call("overlap_add_einsum", f'"{left},{right}->{result}"', *args, shape, self.axes, **keywords)


def _fused(node: Node) -> Node | None:
    if not isinstance(op := node.op, OverlapAdd) or terms_of(node, rows=1) > LONGEST_PLAIN_SUM:
        return None
    product = before_reshaping(node.args[0], 2 * op.axes)
    if not isinstance(product.op, Contract) or product.op.over_rows:
        return None
    fused = OverlapAddOfProduct(op.strides, op.dilations, product.op, terms_of(product, rows=1))
    return Node(fused, product.args, node.shape)


def with_fused_overlap_adds(routine: Routine) -> Routine:
    has_any = any(isinstance(node.op, OverlapAdd) for node in topological(routine.roots))
    return routine.rewritten(Rewriter(_fused)) if has_any else routine
