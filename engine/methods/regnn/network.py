"""ReGNN's model (Qi et al., Fig. 4): the likelihood, the classifier, GraphCVAE and NodeAE."""

from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from engine.data.graph import Csr, Features, Graph, Ids, chunks, dense
from engine.methods.regnn.decoder import MIN_LOGIT, Decoder, Target
from engine.nn.dense import Uniform, on_device
from engine.nn.field import with_columns
from engine.nn.layers import Linear
from engine.nn.network import Network
from engine.nn.operators import NEIGHBOUR_MEAN
from engine.nn.sampling import Sampler
from engine.nn.sparse import Matrix, SparseMatrix, as_dense, as_matrix, project
from engine.seeding import random_stream

_BAG_OF_WORDS_BELOW = 0.2
"""Positive features with a smaller share of nonzeros are treated as word counts."""
_CHUNK_VALUES = 2**23


class Kind(IntEnum):
    """The distribution that models the features. It is UNSET until the likelihood is fitted."""

    UNSET = 0
    BERNOULLI = 1
    """Features are binarised: 1 where they are positive, else 0."""
    GAUSSIAN = 2
    """Features are centred and divided by one common scale."""


class Likelihood(nn.Module):
    """A Bernoulli or Gaussian model of the features. `noise` is the Gaussian's standard deviation.

    It is fitted once, on the first task's training nodes, so it uses no data from later tasks.
    """

    kind: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, features: int, noise: float, *, neighbour_noise: bool = True) -> None:
        super().__init__()
        self.noise, self.neighbour_noise = noise, neighbour_noise
        self.register_buffer("kind", torch.tensor(Kind.UNSET.value))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(()))

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has been called."""
        return int(self.kind) != Kind.UNSET

    @cached_property
    def is_bernoulli(self) -> bool:
        """Whether the features are Bernoulli variables. It is cached, as every step asks."""
        return int(self.kind) == Kind.BERNOULLI

    def _load_from_state_dict(self, *arguments: Any) -> None:
        vars(self).pop("is_bernoulli", None)
        super()._load_from_state_dict(*arguments)

    def fit(self, features: Features, choice: str) -> None:
        """Choose the distribution, and fit a Gaussian's centre and scale to [nodes, features].

        `choice` is bernoulli, gaussian or auto. Auto takes Bernoulli for binary features and for
        sparse counts, and Gaussian otherwise.
        """
        vars(self).pop("is_bernoulli", None)
        rows = sp.csr_array(features)
        sparse = rows.nnz < _BAG_OF_WORDS_BELOW * np.prod(rows.shape)
        is_counts = (rows.data == 1).all() or (sparse and (rows.data > 0).all())
        if choice == "bernoulli" or (choice == "auto" and is_counts):
            self.kind.fill_(Kind.BERNOULLI.value)
            return
        rows = rows.astype(np.float64)
        centre = rows.mean(0)
        spread = np.square(rows.data - centre[rows.indices]).sum()
        zeros = rows.shape[0] - np.bincount(rows.indices, minlength=len(centre))
        self.kind.fill_(Kind.GAUSSIAN.value)
        self.centre.copy_(torch.from_numpy(centre))
        self.scale.fill_(((spread + zeros @ centre**2) / np.prod(rows.shape)) ** 0.5 or 1.0)

    def read(self, features: Features) -> Features:
        """Return `features` binarised (Bernoulli), or centred and scaled (Gaussian)."""
        if self.is_bernoulli:
            return sp.csr_array(features > 0, dtype=np.float32)
        return (dense(features) - self.centre.cpu().numpy()) / np.float32(self.scale.item())

    def read_means(self, means: Csr, features: Features) -> Features:
        """Return `means @ read(features)`, where each row of `means` sums to 1 or is empty."""
        if self.is_bernoulli:
            used = np.flatnonzero(np.bincount(means.indices))
            return with_columns(means, used) @ self.read(features[used])
        return self.read(means @ features) * (np.diff(means.indptr) > 0)[:, None]

    def read_product(self, features: Features, weight: Tensor) -> Tensor:
        """Return `read(features) @ weight`, without making a dense copy of the features."""
        if self.is_bernoulli:
            return project(as_matrix(self.read(features), weight.device), weight)
        product = project(as_matrix(features, weight.device), weight)
        return product.sub_(self.centre @ weight).div_(self.scale)

    def output_for(self, mean: Tensor) -> Tensor:
        """Return the decoder output whose distribution has `mean`."""
        return mean.logit(eps=1e-3) if self.is_bernoulli else mean

    def distance(self, decoder: Decoder, hidden: Tensor, target: Target) -> Tensor:
        """Return the reconstruction loss, DIST in Eq. 6 and 10 of the ReGNN paper, [encodings].

        `hidden` is [encodings, nodes, hidden]. The loss is summed over features, because the KL
        term would dominate their mean.
        """
        if self.is_bernoulli:
            return decoder.cross_entropy(hidden, target)
        rows, means, weights = target
        rows = as_dense(rows.csr, rows.device) if isinstance(rows, SparseMatrix) else rows
        decoded = decoder(hidden.flatten(0, 1)).unflatten(0, hidden.shape[:2])
        return (decoded - torch.cat([rows, means])).square().sum(2) @ weights / (2 * self.noise**2)

    def means(self, output: Tensor, out: Tensor) -> None:
        """Write the expected rows for the decoder's `output`, which is overwritten, to `out`."""
        if self.is_bernoulli:
            torch.sigmoid(output.clamp_(min=MIN_LOGIT), out=out)
        else:
            out.copy_(output)

    def sample(self, means: Tensor, degrees: Ids, uniform: Uniform) -> Features:
        """Sample rows [x_v ; mean of neighbours] around the decoder's `means`, [rows, 2·features].

        `degrees` [rows] gives each sampled node's number of neighbours, and `uniform` draws from −1
        to 0 for some rows at a time. The decoder's means are not used directly: they are so much
        smoother than real rows that the classifier would tell old classes from new ones by that.
        """
        count, width = len(degrees), means.shape[1] // 2
        draws = np.column_stack([np.ones(count), degrees]).astype(np.float32)
        halves, counts = means.unflatten(1, (2, width)), on_device(draws, means.device)[..., None]
        if not self.is_bernoulli:
            spread = self.noise / counts.clamp(min=1).sqrt()
            spread[:, 1] *= self.neighbour_noise
            rows = torch.addcmul(halves, spread, torch.randn_like(halves)) * (counts > 0)
            return rows.flatten(1).cpu().numpy()
        # A mean of k draws is 0 or at least 1/k. One scaled draw has the same expectation.
        is_hit = torch.empty_like(halves, dtype=torch.bool)
        for parts in zip(
            *(t.split(uniform.shape[0]) for t in (halves, counts, is_hit)), strict=True
        ):
            probs, trials, out = parts
            out.copy_(torch.addcmul(uniform()[: len(probs)].view_as(probs), probs, trials).relu_())
        hits = np.flatnonzero(is_hit.cpu().numpy())
        found = means.flatten()[on_device(hits, means.device)].cpu().numpy()
        values = np.maximum(found, 1 / draws.ravel()[hits // width])
        indptr = np.searchsorted(hits, np.arange(count + 1) * 2 * width)
        entries = values, (hits % (2 * width)).astype(np.int32), indptr.astype(np.int32)
        return sp.csr_array(entries, means.shape)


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
    means = (
        sampler.rows(NEIGHBOUR_MEAN, graph, nodes) if sampler else NEIGHBOUR_MEAN.rows(graph, nodes)
    )
    around = likelihood.read_means(means, graph.features)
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
