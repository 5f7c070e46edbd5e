"""A contract for import-linter, whose own can only forbid cycles among modules together with those among folders."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoModuleCycle(Contract):
    def check(self, graph, verbose):
        try:
            TopologicalSorter({name: graph.find_modules_that_directly_import(name) for name in graph.modules}).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
