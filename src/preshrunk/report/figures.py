"""A figure as the content of a file."""

import io

from matplotlib.figure import Figure


def encode_figure(figure: Figure, kind: str = "png", dpi: int = 150) -> bytes:
    content = io.BytesIO()
    if engine := figure.get_layout_engine():  # `savefig` would draw everything once more to lay it out
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(content, format=kind, dpi=dpi, metadata={"Software": None} if kind == "png" else None)
    return content.getvalue()


def literal(text: str) -> str:
    """A user's text for matplotlib, which takes what lies between dollar signs for a formula."""
    return text.replace("$", r"\$")
