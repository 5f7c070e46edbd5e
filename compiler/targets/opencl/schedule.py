"""A routine to a plan for one device."""

from backpass.compiler.ir.program import Routine
from backpass.compiler.targets.opencl.cpu import plan as cpu
from backpass.compiler.targets.opencl.gpu import plan as gpu
from backpass.compiler.targets.opencl.lowering.lower import lower
from backpass.compiler.targets.opencl.phases.fuse import fuse
from backpass.compiler.targets.opencl.planning.plan import Plan
from backpass.compiler.targets.opencl.profile import Machine


def schedule(routine: Routine, machine: Machine) -> Plan[object]:
    style = gpu if machine.is_gpu else cpu
    most_rows = routine.most_rows(style.usual_rows(machine)) if machine.dtype == "float32" else None
    plan: Plan[object] = style.plan(routine, fuse(lower(routine, machine.dtype), most_rows), machine)
    return plan
