"""Requirements files: one to start from, and each requirement as VNN-LIB."""

from dataclasses import dataclass
from pathlib import Path

from preshrunk.api.data_sources import SampleSource, open_samples
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import NetworkSource, QuerySource, open_network, path_of
from preshrunk.api.specs import requirements_in, specs_of
from preshrunk.data.original import Original
from preshrunk.formats.files import PathLike, read_bytes, suffix_of, write_atomically
from preshrunk.formats.requirements.template import template_text
from preshrunk.formats.runnable import Runnable, decode_model, model_of
from preshrunk.formats.samples import header_of
from preshrunk.formats.vnnlib.writer import is_relaxed, save_query
from preshrunk.model.errors import InputError
from preshrunk.model.readable import Readable


@dataclass(frozen=True)
class Written(Readable):
    paths: tuple[Path, ...]
    notes: tuple[str, ...] = ()


@checked
def template(network: NetworkSource, output: PathLike, *, inputs: SampleSource | None = None) -> Written:
    """Write a requirements file to start from. `inputs` give it names and ranges, and you add what must hold.

    Raises InputError for a file that cannot be used, and if `output` exists, since that may hold your work.
    """
    check_outputs([output], [network, inputs])
    if suffix_of(output) != ".toml":
        raise InputError("the name of a requirements file must end in .toml.", output)
    if Path(output).exists():
        raise InputError("this file exists, and may hold your requirements. Choose another name.", output)
    path = None if isinstance(network, Runnable) else path_of(network)
    source = decode_model(read_bytes(path), path) if path else open_network(network)
    rows = None if inputs is None else open_samples(inputs, source).inputs
    header = header_of(table, model_of(source)) if (table := path_of(inputs)) else []
    text = template_text(model_of(source), Original(source).decision(None), rows, header)
    write_atomically(output, text.encode())
    return Written((Path(output),))


@checked
def translate(network: NetworkSource, spec: QuerySource, output: PathLike) -> Written:
    """Write each requirement as the VNN-LIB file NAME.vnnlib in the folder `output`, for other verifiers.

    Raises InputError for a file that cannot be used.
    """
    if not (requirements := requirements_in(spec)):
        raise InputError("this takes a requirements file, whose name ends in .toml.", path_of(spec))
    path = None if isinstance(network, Runnable) else path_of(network)
    specs = specs_of([requirements], decode_model(read_bytes(path), path) if path else open_network(network))
    paths = [Path(output, f"{each.name}.vnnlib") for each in specs]
    check_outputs(paths, [network, spec])
    for each, target in zip(specs, paths, strict=True):
        save_query(each.query, target)
    relaxed = ", ".join(each.name for each in specs if is_relaxed(each.query))
    note = (
        f"VNN-LIB 2 cannot mark single inputs as whole numbers, so {relaxed} speak(s) of all real "
        "values in their "
        "ranges. A proof carries over, but a counterexample may not."
    )
    return Written(tuple(paths), (note,) * bool(relaxed))
