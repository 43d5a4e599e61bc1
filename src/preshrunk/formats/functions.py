"""A Python function, a PyTorch module or a scikit-learn model as a black box."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from preshrunk.formats.black_box import BlackBox
from preshrunk.model.arrays import Floats
from preshrunk.model.ending import Ending
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Tensor
from preshrunk.model.size import ModelSize
from preshrunk.model.threads import thread_limits

_SECONDS_WORTH_PROCESSES = 1.0  # for one batch


def is_function(source: object) -> bool:
    return not isinstance(source, Network) and (callable(source) or hasattr(source, "predict"))


def function_black_box(model: Any, first_input: Floats, threads: int) -> BlackBox:
    """It gets [batch, inputs] and gives [batch, outputs] or [batch]. `first_input` is one that it accepts."""
    name = f"the function {getattr(model, '__name__', type(model).__name__)}"
    call = partial(_call, model, name)
    outputs = call(first_input[None]).shape[1]
    shareable = cache(partial(_can_be_sent, call))

    def run(parts: Sequence[Floats]) -> Iterable[Floats]:
        # Processes, since a function need not be safe for threads, and Python code would not gain from them.
        is_long = sum(map(len, parts)) * box.seconds_each > _SECONDS_WORTH_PROCESSES
        if len(parts) == 1 or not (is_long and shareable()):
            return [call(np.vstack(parts))]
        from loky import BrokenProcessPool, get_reusable_executor

        try:
            return list(get_reusable_executor(threads, env=thread_limits(1)).map(call, parts))
        except BrokenProcessPool as error:
            raise InputError("it cannot run in another process. Give threads=1.", name) from error

    parameters = sum(tensor.numel() for tensor in model.parameters()) if _is_module(model) else None
    box = BlackBox(
        name=name,
        reason="it is a function in Python",
        inputs=(Tensor("input", ("batch", len(first_input))),),
        outputs=(Tensor("output", ("batch", outputs)),),
        ending=Ending.plain(outputs),
        size=ModelSize(parameters=parameters),
        threads=threads,
        runner=run,
    )
    return box


def _call(model: Any, name: str, rows: Floats) -> Floats:
    """The inputs are rounded to float32 first, as they will be for the student."""
    try:
        answer = _answer(model, rows.astype(np.float32).astype(np.float64))
    except Exception as error:
        raise InputError(f"it raised {type(error).__name__}: {error}", name) from error
    try:
        outputs = np.asarray(answer, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"what it gave is not an array of numbers: {error}", name) from error
    if outputs.shape[:1] != (len(rows),) or not outputs.size:
        raise InputError(
            f"for {len(rows)} inputs it gave the shape {list(outputs.shape)}. It needs a row for each.", name
        )
    return outputs.reshape(len(rows), -1)


def _answer(model: Any, rows: Floats) -> Any:
    if _is_module(model):
        torch, first = sys.modules["torch"], next(model.parameters(), None)
        modes = {module: module.training for module in model.modules()}
        try:
            with torch.no_grad():  # and in the mode of inference, with no dropout
                inputs = torch.from_numpy(rows)
                return model.eval()(inputs.float() if first is None else inputs.to(first)).double().cpu()
        finally:
            for module, was_training in modes.items():
                module.training = was_training
    method = getattr(model, "predict_proba", None) or (model if callable(model) else model.predict)
    return method(rows)


def _is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _can_be_sent(call: Callable[..., Any]) -> bool:
    import cloudpickle

    try:
        cloudpickle.dumps(call)
    except Exception:  # whatever the user's object holds, such as a lock or a connection
        return False
    return True
