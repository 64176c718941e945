"""`--report`."""

import html
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import snugfit
from support.cli import refusal, run
from support.hard_values import must_stay_exact, weight
from support.onnx_graphs import save

MARKUP = """<img src=x onerror="document.title='run'"></script>&amp;"""


class Tags(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.found = []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


@pytest.fixture
def page():
    tensors = {MARKUP: weight(8, 32), "large": weight(64, 32), "bank": must_stay_exact()["c0"]}
    snugfit.save(tensors, "in.safetensors")
    run("sweep", "in.safetensors", "-o", "out", "--report", "out/report.html")
    return Path("out/report.html")


def test_the_page_stands_alone_and_names_stay_text(page):
    tags = Tags(page).found
    assert [tag for tag, _ in tags].count("circle") == 4
    assert not any({"src", "href", "onerror"} & attributes.keys() for _, attributes in tags)
    assert MARKUP in html.unescape(page.read_text())
    assert "a filter bank" in page.read_text()


def test_compress_and_a_failed_verify_write_one():
    source = save("g (float[1, 32] x) => (float[1, 8] y) { y = MatMul(x, w) }", w=weight(32, 8))
    np.savez("data.npz", x=weight(9, 32))
    run(
        "compress",
        source,
        "-o",
        "out.onnx",
        "--scheme",
        "lut2",
        "--inputs",
        "data.npz",
        "--report",
        "a.html",
    )
    run(
        "verify",
        source,
        "out.onnx",
        "--inputs",
        "data.npz",
        "--max-error",
        0.01,
        "--report",
        "b.html",
        status=1,
    )
    assert all("data.npz[" in Path(name).read_text() for name in ("a.html", "b.html"))
    assert "must end in .html" in refusal("compress", source, "-o", "out.onnx", "--report", source)


@pytest.mark.full
def test_tables_sort_in_chromium(page):
    if not shutil.which("chromium"):
        subprocess.run("apt-get update && apt-get install --yes chromium", shell=True, check=True)
    clicks = """<script>
        const table = [...document.querySelector("details").querySelectorAll("table")].pop(), first = [];
        for (const _ of "12") { table.rows[0].cells[3].click(); first.push(table.rows[1].cells[3].textContent); }
        document.title = first.join(" then ");
    </script>"""
    page.write_text(page.read_text() + clicks)
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--dump-dom",
        "--user-data-dir=profile",
    ]
    dom = subprocess.check_output(["chromium", *options, page.absolute().as_uri()], text=True)
    assert re.search("<title>(.*)</title>", dom)[1] == "80.3 KiB then 296 B"
