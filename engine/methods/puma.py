"""PUMA: a pseudo-label guided memory of condensed nodes."""

from copy import deepcopy
from typing import Annotated

import numpy as np
from pydantic import Field

from engine.methods.cat import Cat, EncoderLayers, EncoderRelu, EncoderWidth, WeighClasses
from engine.methods.context import Context
from engine.methods.gradient import mask_other_heads
from engine.methods.replay.condensing import CONDENSING, Encoders, FeatureRate
from engine.options.needs import Needs
from engine.scenario.task import Labelled, Task


class Puma(Cat):
    """Condenses each task with its pseudo-labelled nodes, and retrains on the condensed nodes.

    It condenses as `cat` does, with wide encoders of one hop. A model that is trained on that
    memory labels the task's unlabelled nodes, and the task is condensed again with them (Liu et
    al. 2023).
    """

    class Options(Cat.Options):
        encoders: Encoders = 50
        feature_lr: FeatureRate = 0.01
        encoder_width: EncoderWidth = 512
        encoder_layers: EncoderLayers = 1
        encoder_relu: EncoderRelu = True
        weigh_classes: WeighClasses = False
        updates: Annotated[int, CONDENSING] = Field(
            4, ge=1, description="Condensation steps with each encoder."
        )
        pseudo_labels: bool = Field(True, description="Condense unlabelled nodes too.")
        label_held_out: Annotated[bool, Needs.true("pseudo_labels")] = Field(
            False,
            description="Pseudo-label validation and test nodes too, as the authors' code does. "
            "That tells the model which task they came with.",
        )
        confidence: Annotated[float, Needs.true("pseudo_labels")] = Field(
            0.0, ge=0, le=1, description="Least probability of a pseudo-label."
        )

    options: Options
    paper = "Liu et al. 2023, PUMA: Efficient Continual Graph Learning with Graph Condensation"
    readings = (
        "Pseudo-labels go to the task's nodes that have no label and are never scored, if they are "
        "predicted as one of the task's classes. Without such nodes, as on a fully labelled graph "
        "or with `graph=strict`, the task is condensed once.",
        "The authors' code pseudo-labels the test nodes, which teaches the model which task each "
        "came with. `label_held_out=true`, which `--recipe cat` sets, does so too.",
        "Each training starts from new weights. The synthetic nodes have no edges, so the backbone "
        "trains as an MLP, and uses the edges only to predict. With `sage`, which has separate "
        "weights for neighbours, each node has a copy of itself as its neighbour (`twins`).",
    )
    checked = "docs/results.md compares its score on Cora with those of the authors' code."

    @property
    def updates(self) -> int:
        return self.options.updates

    def learn(self, task: Task, context: Context) -> None:
        self.real, others = task.train, task.unlabelled
        if self.options.label_held_out:
            # A constant graph does not say which nodes are new, so all of them are candidates.
            arrived = task.previous_graph.size % task.graph.size if task.previous_graph else 0
            others = np.setdiff1d(np.arange(arrived, task.graph.size), task.train.nodes)
        if self.options.pseudo_labels and len(others):
            before = deepcopy(self.memory)
            super().learn(task, context)
            logits = self.predict(task.graph, others)
            own_head = logits.new_full([len(others)], task.classes[0]).long()
            sureness, labels = mask_other_heads(logits, own_head, task).softmax(1).cpu().max(1)
            kept = np.isin(labels, task.classes) & (sureness >= self.options.confidence).numpy()
            guessed = Labelled(task.graph, others[kept], labels.numpy()[kept])
            self.real, self.memory = Labelled.join([task.train, guessed]), before
        super().learn(task, context)

    def prepare(self, task: Task, context: Context) -> None:
        """Condense the task, and replace the model with a newly initialised one."""
        self.store(self.real, task, context)
        self.model = self.build_model().to(self.device)
