"""ReGNN's networks (Qi et al., Fig. 4): a classifier, a GraphCVAE and a NodeAE."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from engine.data.graph import Features, Graph, Ids, chunks
from engine.nn.decoder import Decoder
from engine.nn.layers import Linear
from engine.nn.likelihood import Likelihood
from engine.nn.network import Network
from engine.nn.operators import NEIGHBOUR_MEAN
from engine.nn.sampling import Sampler
from engine.nn.sparse import Matrix, SparseMatrix, as_matrix
from engine.seeding import random_stream

_CHUNK_VALUES = 2**23


def class_codes(classes: int, latent: int) -> Tensor:
    """Return a fixed unit vector for each class, [classes, latent].

    A class's code does not depend on how many classes follow. The codes are the axes, then the
    negated axes, then random corners of the cube, which are nearly orthogonal too.
    """
    corners = random_stream(0, "codes").choice([-1.0, 1.0], (max(0, classes - 2 * latent), latent))
    axes = np.eye(latent)
    return torch.tensor(np.vstack([axes, -axes, corners / latent**0.5])[:classes]).float()


def with_neighbours(
    graph: Graph, nodes: Ids, likelihood: Likelihood, sampler: Sampler | None = None
) -> Features:
    """Return [x_v ; mean of neighbours] for each node (Eq. 1, 2), [nodes, 2·features].

    The features are preprocessed by `likelihood.read`. A `sampler` samples the neighbours.
    """
    own = likelihood.read(graph.features[nodes])
    around = likelihood.read_means(NEIGHBOUR_MEAN.rows(graph, nodes, sampler), graph.features)
    return sp.hstack([own, around], "csr") if sp.issparse(own) else np.hstack([own, around])


class GraphCVAE(nn.Module):
    """The layers of the conditional variational autoencoder (Eq. 3 to 5).

    With `separate` it has its own encoder and decoder. Otherwise it uses those of `ReGNNNetwork`.
    """

    def __init__(self, features: int, hidden: int, latent: int, *, separate: bool) -> None:
        super().__init__()
        self.posterior = Linear(hidden, 2 * latent)
        self.expand = Linear(latent, hidden)  # B
        self.encoder = Linear(2 * features, hidden) if separate else None
        self.decoder = Decoder(hidden, 2 * features) if separate else None


class ReGNNNetwork(Network):
    """ReGNN's classifier, with an optional GraphCVAE and NodeAE.

    The graph encoder W is shared by the classifier and the CVAE, and the decoder M by the CVAE and
    the NodeAE.
    """

    def __init__(
        self,
        features: int,
        hidden: int,
        likelihood: Likelihood,
        cvae: GraphCVAE | None,
        *,
        node_ae: bool,
    ) -> None:
        super().__init__()
        self.likelihood, self.cvae = likelihood, cvae
        self.graph_encoder = Linear(2 * features, hidden)  # W
        self.node_encoder = Linear(features, hidden) if node_ae else None  # H
        decodes = node_ae or (cvae is not None and cvae.decoder is None)
        self.decoder = Decoder(hidden, 2 * features) if decodes else None  # M
        self.classifier = Linear(hidden, 0)

    @property
    def output_layer(self) -> nn.Module:
        return self.classifier

    def inputs(self, graph: Graph, nodes: Ids) -> tuple[Matrix, Matrix]:
        return self.as_inputs(with_neighbours(graph, nodes, self.likelihood))

    def as_inputs(self, rows: Features) -> tuple[Matrix, Matrix]:
        """Return `rows` [nodes, 2·features] and their first half, x_v, for the forward pass."""
        return as_matrix(rows, self.device), as_matrix(rows[:, : rows.shape[1] // 2], self.device)

    def infer(self, graph: Graph, nodes: Ids, *, represent: bool = False) -> Tensor:
        """Return the logits, [nodes, classes]. They are its `represent` vectors too."""
        return self._in_chunks(graph, nodes, self.classifier)

    def last_hidden_layer(self, graph: Graph, nodes: Ids) -> Tensor:
        """Return the classifier's input: the sum of the two embeddings, [nodes, hidden]."""
        return self._in_chunks(graph, nodes, nn.Identity())

    @torch.no_grad()
    def _in_chunks(self, graph: Graph, nodes: Ids, head: nn.Module) -> Tensor:
        # Neighbours are projected to the hidden width before they are averaged, which saves memory.
        times, encoder = self.likelihood.read_product, self.graph_encoder
        w_own, w_around = encoder.weight.chunk(2)
        around, outputs = times(graph.features, w_around), []
        for part in chunks(4 * graph.degrees[nodes] + len(w_own), _CHUNK_VALUES):
            own, node = graph.features[nodes[part]], None
            means = SparseMatrix(NEIGHBOUR_MEAN.rows(graph, nodes[part]), self.device)
            embedding = encoder.add_bias(times(own, w_own) + means @ around).relu()
            if self.node_encoder:
                node = self.node_encoder.add_bias(times(own, self.node_encoder.weight)).relu()
            hidden = embedding if node is None else embedding + node
            outputs.append(head(hidden))
        return torch.cat(outputs)

    def forward(self, inputs: tuple[Matrix, Matrix]) -> Tensor:
        """Return the logits, [nodes, classes]."""
        return self.classify(*self.encode(*inputs))

    def encode(self, rows: Matrix, own: Matrix) -> tuple[Tensor, Tensor | None]:
        """Return the graph embedding (Eq. 2) and the node embedding (Eq. 9), each [nodes, hidden].

        The node embedding is None without a NodeAE.
        """
        node = self.node_encoder(own).relu() if self.node_encoder else None
        return self.graph_encoder(rows).relu(), node

    def classify(self, graph: Tensor, node: Tensor | None) -> Tensor:
        """Return the logits of the sum of the two embeddings (Eq. 11), [nodes, classes]."""
        return self.classifier(graph if node is None else graph + node)

    def posterior(self, rows: Matrix, graph: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log-variance of z (Eq. 3), each [nodes, latent]."""
        assert self.cvae
        embedding = self.cvae.encoder(rows).relu() if self.cvae.encoder else graph
        mean, log_variance = self.cvae.posterior(embedding).chunk(2, 1)
        return mean, log_variance.clamp(-10, 10)

    def expand(self, z: Tensor) -> tuple[Decoder, Tensor]:
        """Return the CVAE's decoder (Eq. 5) and its input for `z` (Eq. 4), [nodes, hidden]."""
        assert self.cvae
        decoder = self.cvae.decoder or self.decoder
        assert decoder
        return decoder, self.cvae.expand(z).relu()

    @torch.no_grad()
    def start_decoders_at(self, mean: Tensor) -> None:
        """Set the decoders' biases so that they reconstruct the mean input, [2·features].

        Otherwise the first task's steps are spent on learning that the features are sparse.
        """
        for decoder in (self.decoder, self.cvae and self.cvae.decoder):
            if isinstance(decoder, Decoder):
                decoder.bias.copy_(self.likelihood.output_for(mean))
