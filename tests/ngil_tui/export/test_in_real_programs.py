"""The LaTeX goes through pdfLaTeX, and the HTML through Chromium. Both are read back as PDF."""

import os
import re
import shutil
import subprocess

import pytest

from ngil_tui.export import latex


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)} on PATH")


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, capture_output=True, errors="replace", timeout=300)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def printed(folder):
    return run("pdftotext", "-raw", "page.pdf", "-", cwd=folder)


def unspaced(text):
    return "".join(text.split())


def compile_latex(folder, body, *packages):
    for package in ("booktabs", *packages):
        if subprocess.run(["kpsewhich", f"{package}.sty"], capture_output=True).returncode:
            pytest.skip(f"needs LaTeX's package {package}")
    uses = "".join(rf"\usepackage{{{package}}}" for package in ("booktabs", *packages))
    encoding = r"\usepackage[T1]{fontenc}" * ("lmodern" in packages)
    (folder / "page.tex").write_text(
        rf"\documentclass{{article}}{encoding}{uses}\begin{{document}}{body}\end{{document}}"
    )
    return run("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex", cwd=folder)


@pytest.mark.slow
@needs("pdflatex", "pdftotext")
def test_latex_compiles_and_prints_names_as_they_are(ngil, hostile, paper, tmp_path):
    names = ngil("export", "1-6", "-f", "latex").out
    wide = ngil("export", "tag=paper", "-f", "tex", "--against", "bare", "--metric", "fap,faf,af")
    long = ["--name", "bare=" + "a label of many words " * 4]
    names += ngil("export", "tag=paper", "-f", "tex", *long).out
    log = compile_latex(tmp_path, names + wide.out, "graphicx", "lmodern")
    text = unspaced(printed(tmp_path))
    assert [name for name in hostile if unspaced(name) not in text] == []
    assert "64.0±4.2↑" in text and "Overfull" not in log and "parbox" in names


@pytest.mark.slow
@needs("pdflatex")
def test_any_character_compiles_with_booktabs_alone(ngil, hostile, tmp_path):
    characters = "".join(map(chr, range(0x400))) + "–—…†←↑→↓≤≥ỹЖ漢😀\u202e"
    body = ngil("export", "1-6", "-f", "latex").out + " ".join(map(latex.escape, characters))
    assert body.isascii() and "Output written" in compile_latex(tmp_path, body)


@needs("pdflatex", "pdftotext")
def test_letters_print_as_themselves_or_as_their_code_points(tmp_path):
    compile_latex(tmp_path, r"\pagestyle{empty}" + latex.escape("ßa œ ż ő λ≤x Ħ Ж"), "lmodern")
    assert unspaced(printed(tmp_path)) == "ßaœżőλ≤x[U+0126][U+0416]"


@pytest.mark.slow
def test_the_report_refers_to_nothing_outside_itself(ngil, store, hostile):
    page = ngil("export", "2", "-f", "html").out
    addresses = re.findall(r"""(?:src|href)=["']?([^"'\s>]*)""", page)
    assert addresses and all(address.startswith(("data:", "#")) for address in addresses)
    assert not re.search(r"<script|url\(|@import", page)


@pytest.mark.slow
@needs("chromium", "pdftotext")
def test_the_report_opens_in_a_browser_with_no_network(ngil, hostile, tmp_path):
    ngil("export", "1-3", "-o", tmp_path / "report.html")
    run(
        *("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--print-to-pdf=page.pdf"),
        (tmp_path / "report.html").as_uri(),
        cwd=tmp_path,
    )
    text = unspaced(printed(tmp_path))
    # In the table, in each of the four figures, and in the list of runs.
    assert [text.count(unspaced(name)) for name in hostile[:3]] == [6] * 3
    assert "Taskscored" in text and "63.3" in text
