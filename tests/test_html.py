from html.parser import HTMLParser

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

import mxtrt
from mxtrt.graph.core import Graph, call, variable
from mxtrt.report import Report, SegmentReport

NASTY = """<script>alert("&amp;")</script><td x='"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))

    def handle_data(self, data):
        self.texts.append(data)


def report_of(text):
    segments = [SegmentReport("mxnet", text)]
    return Report(*[text] * 5, 1, {text: text}, segments, [text], [text], build_seconds=1)


@given(st.text("<>&\"'/=;#! abx1", min_size=1))
@example(NASTY)
def test_names_stay_text(text):
    report = report_of(text)
    page = Page(report._repr_html_())
    assert page.tags == Page(report_of("plain")._repr_html_()).tags
    assert {line for _, lines in report.rows() for line in lines} <= set(page.texts)


def test_a_model_shows_its_names_route_segments_error_and_latency():
    graph = Graph((call("relu", "relu", variable(NASTY)),), (NASTY + "out",))
    model = mxtrt.accelerate(graph, ctx="cpu")
    assert "at the first call" in Page(model._repr_html_()).texts
    model(np.arange(4.0))
    page = Page(model._repr_html_())
    assert {NASTY, NASTY + "out", "cpu", "route", "segments", "error", "last call"} <= {*page.texts}
    assert "script" not in dict(page.tags)
    model.close()
    assert "closed" in Page(model._repr_html_()).texts
