"""What a notebook shows."""

import sys
from html.parser import HTMLParser
from types import SimpleNamespace

from command_files import SUM

import preshrunk
from preshrunk.api import notebook

NETWORK = preshrunk.Network.dense(*SUM)
SPEC = preshrunk.requirements(
    inputs={"a": {"range": [0, 1]}, "b": {"range": [0, 1]}}, outputs=["y", "z"], require={"low": "y<z+0.5"}
)


def test_a_result_is_html_in_which_a_users_text_stays_text():
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(preshrunk.verify(NETWORK, SPEC)._repr_html_())
    assert set(tags) == {"div", "b", "table", "tr", "td", "details", "summary"}
    assert "y<z+0.5" in texts and "1 violated" in texts[0]


def test_long_work_shows_a_bar_unasked_and_clears_it(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=shown.append)
    display = SimpleNamespace(HTML=str, display=lambda bar, display_id: shown.append(bar) or handle)
    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell, display=display))
    monkeypatch.setattr(notebook, "_SECONDS_BEFORE", 0)
    preshrunk.estimate(NETWORK, SPEC, samples=100, progress=lambda activity, share: None)
    assert not shown
    preshrunk.estimate(NETWORK, SPEC, samples=100)
    assert shown[0].startswith("<progress") and shown[-1] == ""
