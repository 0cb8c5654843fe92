"""Name the formats that people bring and that ngil does not read, each with a way to convert it."""

import re
from pathlib import Path

from engine.errors import DataError

_AS_CSV = "Save the nodes and the edges as CSV files"
_NETWORKX = "Read it with networkx.{}, and save it with networkx.write_graphml"
_PANDAS = "Read it with pandas.{}, and save it with to_csv"
_PYG = "Load it in Python yourself, and give the Data to ngil_tui.api.save_graph"
_FORMATS = (
    (rb"\xd0\xcf\x11\xe0", "an old or encrypted Excel file", "Save it as xlsx or CSV"),
    (rb"PK.{28}mimetype.{0,40}opendocument", "an OpenDocument file", "Save it as xlsx or CSV"),
    (rb"PK.{28}[^/]{0,99}/data\.pkl", "a PyTorch file, which can run code", _PYG),
    (rb"\x80[\x02-\x05]", "a pickle, which can run code", _PYG),
    (
        rb"\x93NUMPY|PK.{28}[\w.-]{1,99}\.npy",
        "a NumPy file",
        "Give a matrix as --features, or a whole graph to a run as --dataset FILE.npz",
    ),
    (rb"PK\x03\x04", "a zip archive", "Unpack it, and give the files in it"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "compressed, but not by gzip", "Unpack it"),
    (rb".{257}ustar[\0 ]", "a tar archive", "Unpack it, and give the files in it"),
    (rb"MATLAB 7\.3", "a MATLAB 7.3 file", "Save it in MATLAB with save(name, '-v7')"),
    (rb"\x89HDF", "an HDF5 file", _PANDAS.format("read_hdf")),
    (rb"ARROW1|FEA1", "a Feather file", _PANDAS.format("read_feather")),
    (rb"<stata_dta>", "a Stata file", _PANDAS.format("read_stata")),
    (rb"RD[AX][23]\n|X\n\0\0\0", "an R data file", "Save its tables with write.csv"),
    (rb"SQLite format 3", "a SQLite database", _AS_CSV),
    (rb"(?i)(%[^\n]*\n|\s)*\*(vertices|network)\s", "a Pajek file", _NETWORKX.format("read_pajek")),
    (
        rb"\s*(strict\s+)?(di)?graph\b[^\n,;]{0,99}\s*\{",
        "a Graphviz file",
        _NETWORKX.format("nx_pydot.read_dot"),
    ),
    (
        rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
        "JSON, which is read only as --features",
        f"{_PANDAS.format('read_json')}. For a graph, use networkx.node_link_graph",
    ),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|!|html)", "XML or HTML, but not GraphML or GEXF", _AS_CSV),
)


def refuse_unread(path: Path, content: bytes) -> None:
    """Raise a `DataError` if `content` has a known format that is not a table."""
    for signature, what, advice in _FORMATS:
        if re.match(signature, content[:4096], re.DOTALL):
            raise DataError(f"{path} is {what}. ngil does not read that as a table. {advice}.")
