import pytest

from engine.data.importing.assemble import read_graph
from engine.data.importing.request import Request
from tests.support.importing import EDGES, NODES


@pytest.fixture
def read(tmp_path):
    def from_contents(nodes=NODES, edges=EDGES, features=None, label="label", **options):
        paths = {}
        for role, content in {"nodes": nodes, "edges": edges, "features": features}.items():
            if content is not None:
                paths[role] = tmp_path / f"{role}.csv"
                paths[role].write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(Request.of({"label": label, **paths, **options}))

    return from_contents
