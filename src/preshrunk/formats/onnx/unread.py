"""An ONNX file that onnxruntime runs, but whose layers cannot be read, as a black box."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.onnx.container import open_whole
from preshrunk.formats.onnx.derived import derived_outputs
from preshrunk.formats.onnx.outline import Outline
from preshrunk.formats.onnx.session import Session, reason_of
from preshrunk.model.arrays import Floats
from preshrunk.model.ending import Ending
from preshrunk.model.errors import InputError, is_lack_of_memory


def onnx_black_box(content: bytes, path: Path, reason: str, threads: int) -> BlackBox:
    """Any file that onnxruntime runs. `reason` says why it was not read as a network."""
    whole = open_whole(content, path.parent)
    with _running(path, "onnxruntime cannot run it"):
        outline = Outline(whole)
        session = Session(whole.model, outline.inputs, [tensor.name for tensor in outline.outputs])
    tail = outline.tail

    def run(parts: Sequence[Floats]) -> Iterable[Floats]:
        with _running(path, "onnxruntime failed on it"), ThreadPoolExecutor(len(parts)) as pool:
            return [session.run(parts[0])] if len(parts) == 1 else list(pool.map(session.run, parts))

    found = BlackBox(
        name=str(path),
        reason=reason,
        inputs=outline.inputs,
        outputs=outline.outputs,
        softmax=tail.softmax if tail else (),
        log_softmax=tail.log_softmax if tail else False,
        ending=Ending.of(tail) if tail else Ending.plain(sum(tensor.size for tensor in outline.outputs)),
        image=outline.image,
        size=outline.size,
        path=path,
        sha256=hashlib.sha256(b"".join([content, *whole.external_data])).hexdigest(),
        threads=threads,
        runner=run,
    )
    with _running(path, "onnxruntime failed on it"):
        return replace(found, derived=derived_outputs(whole, found)) if whole.notes else found


@contextmanager
def _running(path: Path, failure: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, path) from error
    except Exception as error:  # onnxruntime's errors have no narrower base class
        if is_lack_of_memory(error):
            raise MemoryError from error
        raise InputError(f"{failure}: {reason_of(error)}.", path) from error
