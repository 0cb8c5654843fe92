"""Influence functions (Koh and Liang 2017): each training node's effect on a held-out loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from engine.methods.gradient import mask_other_heads, node_losses
from engine.nn.gradients import flat_gradient, trainable
from engine.nn.network import Network
from engine.scenario.task import Labelled, Task

ITERATIONS = 30


def helpfulness(model: Network, task: Task, damping: float) -> Tensor:
    """Return ∇L(held out)ᵀ (H + damping·I)⁻¹ ∇L(v) for each training node v, [nodes].

    A high value means that more weight on v would lower the loss on the validation nodes, or on the
    training nodes if there are none. H is the Gauss-Newton approximation of the Hessian, which is
    positive semi-definite.
    """

    def outputs(part: Labelled) -> tuple[Tensor, Tensor]:
        labels = torch.as_tensor(part.labels, device=model.device)
        return model(model.inputs(part.graph, part.nodes)), labels

    parameters = trainable(model)
    held_out = node_losses(*outputs(task.validation if len(task.validation) else task.train), task)
    logits, labels = outputs(task.train)
    probs = mask_other_heads(logits.detach(), labels, task).softmax(1)

    # Jᵀu is linear in u, so its derivative along a direction is J times that direction.
    u = torch.zeros_like(logits, requires_grad=True)
    vjp = flat_gradient((logits * u).sum(), parameters, differentiable=True)

    def jvp(direction: Tensor) -> Tensor:
        return torch.autograd.grad(vjp, u, direction, retain_graph=True)[0]

    def curvature(direction: Tensor) -> Tensor:
        moved = probs * jvp(direction)
        curved = (moved - probs * moved.sum(1, keepdim=True)) / len(labels)
        return flat_gradient((logits * curved).sum(), parameters) + damping * direction

    solved = _solve(curvature, flat_gradient(held_out.mean(), parameters))
    errors = probs - torch.nn.functional.one_hot(labels, logits.shape[1])
    return (errors * jvp(solved)).sum(1)


def _solve(times: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Solve `times(x) = target` approximately, by conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg

    def matvec(vector: object) -> object:
        return times(torch.as_tensor(vector).to(target)).cpu().numpy()

    operator = LinearOperator((len(target),) * 2, matvec, dtype="float32")
    solution, _ = cg(operator, target.cpu().numpy(), maxiter=ITERATIONS)
    return torch.as_tensor(solution).to(target)
