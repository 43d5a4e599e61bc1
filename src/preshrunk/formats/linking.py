"""Compiles an entry point and all the kernels that it calls as one program.

Numba makes machine code of every function, and then again within each of its callers. It also compiles a
function anew for each constant argument and each kind of caller. Here a kernel is translated to LLVM once
for its argument types, and only an entry point is optimised. That takes a third of the time.
"""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.datamodel import ArgPacker, models
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


def make_callable(function: Callable[..., Any], *, is_inlined: bool = False, reorders: bool = False) -> None:
    """Let an entry point, or another such kernel, call the function. Arguments go by position.

    It must not allocate. It keeps to IEEE 754, unless it `reorders` its sums and fuses them with products.
    """

    @cache
    def translated(*arguments: Any) -> Any:
        flags, context = compiler.Flags(), _context()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model, flags.forceinline = False, "numpy", is_inlined
        flags.fastmath = {"reassoc", "contract"} if reorders else False
        part = _Part(context.codegen(), function.__name__)
        return compiler.compile_extra(
            context.typing_context, context, function, arguments, None, flags, {}, library=part
        )

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, named: Any) -> Any:
            return None if named else translated(*map(types.unliteral, arguments)).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = translated(*signature.args)
        context.add_linking_libs([callee.library])
        return _context().call_internal(builder, callee.fndesc, signature, values)


class EntryDispatcher(CPUDispatcher):
    """A kernel that Python calls. To compiled code it is a kernel like any other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
        super().__init__(function, {}, options, _EntryCompiler)
        make_callable(function)

    @property
    def _numba_type_(self) -> Any:
        return self.typingctx.resolve_value_type(self.py_func)


class _EntryCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Program(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Puts variables in registers, which leaves far less to link. The rest waits for the program."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())


class _Part(_Library):
    """The LLVM of one kernel, without its callees. It never becomes machine code by itself."""

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _Program(_Library):
    """An entry point, with one copy of each kernel that it can reach."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        module, parts = self._final_module, list(dict.fromkeys(self._linking_libraries))
        own = {each.name for each in _definitions(module)}
        for part in parts:  # which grows on the way
            module.link_in(part._get_module_for_linking(), preserve=True)
            if isinstance(part, _Part):
                parts += [each for each in dict.fromkeys(part._linking_libraries) if each not in parts]
        for each in _definitions(module):
            if each.name not in own:
                each.linkage = "internal"  # so that LLVM may drop what it has inlined
        self._linking_libraries = []
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Without Numba's first round, which only serves to prune the counting of references."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def _definitions(module: Any) -> list[Any]:
    return [each for each in (*module.functions, *module.global_variables) if not each.is_declaration]


@cache
def _context() -> Any:
    """Numba's, but a named tuple is passed whole. Taking a workspace apart costs 100 instructions a call.

    So a kernel may give a named tuple only to another kernel, and not to a function of `numba.njit`.
    """
    usual = cpu_target.target_context

    def lookup(kind: Any) -> Any:
        model, is_whole = usual.data_model_manager.lookup(kind), isinstance(kind, types.BaseNamedTuple)
        return (
            models.PrimitiveModel(usual.data_model_manager, kind, model.get_value_type())
            if is_whole
            else model
        )

    context = usual.subtarget(get_arg_packer=lambda kinds: ArgPacker(SimpleNamespace(lookup=lookup), kinds))
    vars(context).pop("call_conv", None)  # a copy of that one would still belong to the usual context
    return context
