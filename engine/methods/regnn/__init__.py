"""ReGNN: generative replay that stores no nodes, edges or class prototypes."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor

from engine.methods.context import Context
from engine.methods.gradient import ONE_HEAD, GradientMethod, node_losses, with_old_margin
from engine.methods.regnn.batches import FEW_WORDS, GENERATED_VALUES, OUTPUTS, Batches, ReGNNBatch
from engine.methods.regnn.decoder import Decoder, sampled_cross_entropy
from engine.methods.regnn.network import GraphCVAE, Likelihood, ReGNNNetwork, with_neighbours
from engine.methods.regnn.schedule import FEWEST_STEPS, SHORT, STEPS, WIDE
from engine.nn.backbone import WEIGHT_BYTES
from engine.nn.optimiser import Optimiser
from engine.options import Balanced, Epochs, Hidden, LearningRate, WeightDecay
from engine.options.needs import Needs
from engine.scenario.extent import Extent
from engine.scenario.task import Task

_LOSSES = "classifier", "reconstruction", "kl", "node_ae"
_SMALL_CLASS = 256
"""In validation, a margin against new classes of about this size or less did not help."""

_REPLAY = Needs.true("replay")
_GAUSSIAN = Needs("a Gaussian likelihood", lambda o, _: o.likelihood != "bernoulli")
_BERNOULLI = Needs("a Bernoulli likelihood", lambda o, _: o.likelihood != "gaussian")
_ADAM = Needs("optimiser=adam", lambda o, _: o.optimiser == "adam")
_DECODER = Needs("replay=true or node_ae=true", lambda o, _: o.replay or o.node_ae)


class ReGNN(GradientMethod):
    """Replays old classes from a generator, and learns to classify without neighbours.

    It trains three networks together (Qi et al., section 3): a classifier, a conditional VAE that
    generates rows for old classes, and a node autoencoder that reconstructs a node's neighbourhood
    from its own features.
    """

    class Options(GradientMethod.Options):
        epochs: Epochs = 20
        lr: LearningRate = 0.003
        epsilon: Annotated[float, _ADAM] = Field(
            3e-4, gt=0, description="Adam's ε. A small one lets noise move rare features' weights."
        )
        weight_decay: WeightDecay = 0.0
        balanced: Balanced = True
        hidden: Hidden = 128
        latent: Annotated[int, _REPLAY] = Field(
            128, ge=1, le=4096, description="Width of the latent variable."
        )
        batch_size: int = Field(64, ge=1, description="Real nodes per step, and replayed ones.")
        batches: int | Literal["auto"] = Field(
            "auto",
            description=f"Steps per epoch; 0 makes one full pass. auto is {SHORT.steps} in the "
            f"short schedule, and otherwise {STEPS}, or as few as {FEWEST_STEPS} in an early, "
            "small task whose loss is sampled.",
        )
        schedule: Literal["auto", "constant", "short"] = Field(
            "auto",
            description="short takes fewer steps, of two batches each, whose size rises to 2 × lr "
            f"and falls to 0. auto is short if the loss is sampled, on over {WIDE:,} features.",
        )
        prior_scale: Annotated[float, _REPLAY] = Field(
            16.0, gt=0, description="Length of each class's prior mean."
        )
        centre_codes: Annotated[bool, _REPLAY] = Field(
            True, description="Before decoding, move each class's mean z onto its prior mean."
        )
        distil: Annotated[bool, _REPLAY] = Field(
            True,
            description="Decode a replayed node's own z, to the old decoder's output. false "
            "encodes and reconstructs the sampled row, as if it were real.",
        )
        replay_margin: Annotated[float, _REPLAY, ONE_HEAD] = Field(
            1.5,
            ge=0,
            description="In training, lower the old classes' logits by this × log(nodes of a new "
            f"class / {_SMALL_CLASS}), if that is above 0.",
        )
        likelihood: Literal["auto", "bernoulli", "gaussian"] = Field(
            "auto", description="The features' distribution; auto chooses it on the first task."
        )
        noise: Annotated[float, _GAUSSIAN] = Field(
            1.0, gt=0, description="Standard deviation of the Gaussian."
        )
        neighbour_noise: Annotated[bool, _GAUSSIAN, _REPLAY] = Field(
            True, description="Give a replayed mean of k neighbours the noise of k samples."
        )
        fanout: int = Field(0, ge=0, description="Neighbours sampled in training; 0 takes all.")
        node_ae: bool = Field(True, description="Train the NodeAE (ablation: false).")
        separate_cvae: Annotated[bool, _REPLAY] = Field(
            False, description="Share no CVAE layers (ablation: true)."
        )
        replay: bool = Field(True, description="Train the CVAE and replay (ablation: false).")
        sampled_outputs: Annotated[int | Literal["auto"], _BERNOULLI, _DECODER] = Field(
            "auto",
            description="Outputs sampled for the Bernoulli reconstruction loss, if there are over "
            f"twice as many features; 0 is exact. auto is {OUTPUTS} in a task whose nodes average "
            f"at most {FEW_WORDS} nonzeros, and otherwise 0.",
        )

        @field_validator("batches", "sampled_outputs", mode="before")
        @classmethod
        def _check_count(cls, count: Any) -> Any:
            if count == "auto" or (type(count) is int and count >= 0):
                return count
            raise ValueError("it must be auto, or a whole number from 0")

    options: Options
    model: ReGNNNetwork
    _batches: Batches
    needs_tasks = "it generates replay with the model from the end of the previous task"
    paper = "Qi et al., Revealing an Overlooked Challenge in Class-Incremental Graph Learning"
    readings = (
        "The defaults are ngil's. `--recipe paper` undoes the departures that are marked †, and "
        "sets the paper's SGD, epochs, batch size and learning rates: 0.01, and 0.005 on Amazon "
        "Photo. The paper gives no widths, and the recipe takes `hidden=64 latent=32`.",
        "† A replayed node is decoded from the z that generated it, and its target is the old "
        "decoder's output (`distil`). Trained on its own samples, the generator drifts.",
        "† Before decoding, each class's mean z in a batch is moved onto its prior mean "
        "(`centre_codes`), so that a new class does not overwrite an old one's codes.",
        "† Generated nodes are easier to fit than a large task's real ones, so there old classes "
        "must win by a margin in training (`replay_margin`).",
        "† It trains with Adam and a large `epsilon`, for `batches` steps per epoch whatever the "
        "task's size.",
        "† On wide, sparse features it takes fewer and larger steps (`schedule`). There Adam's "
        f"β₁ is {SHORT.momentum}, generated nodes serve {SHORT.reuse} steps, and real nodes keep "
        f"at least {SHORT.least_new_share:.0%} of the weight.",
        "† Each class of a task has the same weight in the loss (`balanced`).",
        "† The mean is over all neighbours. The paper samples them and gives no number, and the "
        "recipe takes `fanout=25`.",
        "† With over 1,024 Bernoulli features of which a node has few, the reconstruction loss and "
        "its gradients are unbiased estimates from a sample of outputs and nodes "
        "(`sampled_outputs`).",
        "The encoder predicts a log-variance, and the ReLU of Eq. 3 is left out.",
        "The prior means of Eq. 7 are fixed, well-separated class codes times `prior_scale`. The "
        "class enters only there, as in section 3.3: the encoder and decoder do not read it, "
        "though appendix A.3 says that they do.",
        "The reconstruction loss is summed over features, and the decoder's bias is initialised to "
        "reconstruct the mean input.",
        "Each step adds one replayed batch, weighted by the share of old classes.",
        "Replayed features are samples, not means, with degrees drawn from the current task. A "
        "Gaussian mean of k neighbours gets the noise of k samples (`neighbour_noise`).",
        "The likelihood is chosen on the first task. Binary features and sparse counts are "
        "binarised and use the paper's Bernoulli likelihood. Others are scaled and use a Gaussian.",
    )
    checked = "docs/results.md compares its scores with those in the paper."

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        weights = (9 if options.separate_cvae else 5) * extent.features * options.hidden
        # A mean of neighbours has more nonzeros than one node's features.
        rows = extent.labelled * min(20 * extent.row_bytes, 16 * extent.features)
        step = 40 * SHORT.batches * options.batch_size * extent.features
        step += 5 * min(GENERATED_VALUES, 2 * STEPS * options.batch_size * extent.features)
        inference = 4 * extent.whole.nodes * (options.hidden + extent.classes)
        return WEIGHT_BYTES * weights + max(rows + step, inference)

    def reach(self) -> int | None:
        return 1

    def build_model(self) -> ReGNNNetwork:
        o, cvae = self.options, None
        if o.replay:
            cvae = GraphCVAE(self.features, o.hidden, o.latent, separate=o.separate_cvae)
        likelihood = Likelihood(self.features, o.noise, neighbour_noise=o.neighbour_noise)
        return ReGNNNetwork(self.features, o.hidden, likelihood, cvae, node_ae=o.node_ae)

    def prepare(self, task: Task, context: Context) -> None:
        """On the first task, fit the likelihood and initialise the decoders' biases."""
        likelihood = self.model.likelihood
        if not likelihood.is_fitted:
            graph, nodes = task.graph, task.train.nodes
            likelihood.fit(graph.features[nodes], self.options.likelihood)
            rows = with_neighbours(graph, nodes, likelihood)
            self.model.start_decoders_at(torch.tensor(rows.mean(0)))
            kind = "Bernoulli" if likelihood.is_bernoulli else "Gaussian"
            context.log(f"The features' likelihood is {kind}.")

    def batches(self, task: Task, context: Context) -> Batches:
        self._batches = Batches(self, task, context.rng("batches"), self.memory.get("classes", 0))
        return self._batches

    def step(self, optimisers: list[Optimiser], task: Task) -> None:
        size, momentum = self._batches.step_size, self._batches.schedule.momentum
        for optimiser in optimisers:
            optimiser.lr, optimiser.momentum = size, momentum
            optimiser.epsilon = self.options.epsilon
        super().step(optimisers, task)

    def consolidate(self, task: Task, context: Context) -> None:
        self.memory["classes"] = task.seen
        del self._batches

    def losses(self, batch: ReGNNBatch, task: Task) -> dict[str, Tensor]:
        """Return the terms of Eq. 12: the classifier's, the CVAE's two and the NodeAE's."""
        model, rows, weights = self.model, batch.rows, batch.target.weights
        graph, node = model.encode(rows, batch.own)
        logits = model.classify(graph, node)
        if model.cvae:
            excess = math.log(max(len(task.train) / len(task.classes) / _SMALL_CLASS, 1))
            logits = with_old_margin(logits, self.options.replay_margin * excess, task)
        losses = {"classifier": node_losses(logits, batch.labels, task) @ weights}
        decoded: dict[str, tuple[Decoder, Tensor]] = {}
        if model.cvae:
            mean, log_variance = model.posterior(rows, graph)
            z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
            if self.options.centre_codes:
                # Until the encoder has learnt a new class, it gives that class old classes' codes,
                # and decoding those would overwrite the old classes.
                classes = torch.arange(task.seen, device=z.device)
                members = (classes[:, None] == batch.labels).float()
                centres = members @ mean / members.sum(1, keepdim=True).clamp(min=1)
                z = z + batch.priors - members.T @ centres
            z = torch.cat([z[: len(z) - len(batch.codes)], batch.codes])
            decoded["reconstruction"] = model.expand(z)  # Eq. 6
            spread = log_variance.exp() - 1 - log_variance
            losses["kl"] = ((mean - batch.priors).square() + spread).sum(1) @ weights / 2  # Eq. 7
        if node is not None and model.decoder:
            decoded["node_ae"] = model.decoder, node  # Eq. 10
        losses |= self._distances(decoded, batch)
        return {name: losses[name] for name in _LOSSES if name in losses}

    def _distances(
        self, decoded: dict[str, tuple[Decoder, Tensor]], batch: ReGNNBatch
    ) -> dict[str, Tensor]:
        """Return the reconstruction loss of each named pair of a decoder and its input."""
        distance: Callable[..., Tensor] = self.model.likelihood.distance
        if outputs := self._batches.sampled:
            distance = partial(sampled_cross_entropy, labels=batch.labels, outputs=outputs)
        by_decoder: dict[Decoder, dict[str, Tensor]] = defaultdict(dict)
        for name, (decoder, hidden) in decoded.items():
            by_decoder[decoder][name] = hidden
        losses: dict[str, Tensor] = {}
        for decoder, inputs in by_decoder.items():
            hidden = torch.stack([*inputs.values()])
            losses |= zip(inputs, distance(decoder, hidden, batch.target), strict=True)
        return losses
