"""Upgrade the stored text of a plugin, which may import what has moved since it was stored.

Only the parsed text changes, just before it runs. So the text keeps its digest, its runs keep
their group, and a traceback quotes the lines that the user wrote.
"""

import ast

_MOVED_IN_ENGINE = {
    "catalog": "methods.catalog",
    "checkpoint": "training.checkpoint",
    "grid": "config.grid",
    "metrics": "evaluation.metrics",
    "plugins": "methods.plugins",
    "methods.plugins.own_traceback": "user_code.loading.own_traceback",
    "runner": "training.runner",
    "config.keys_of": "config.resolution.keys_of",
    "config.resolve": "config.resolution.resolve",
    "config.RunConfig": "config.run.RunConfig",
    "config.RunOptions": "config.run.RunOptions",
    "training.checkpoint.size_in_bytes": "methods.base.size_in_bytes",
    "data.times": "data.graph",
    "evaluation.heads": "evaluation.scoring",
    "evaluation.look_ahead": "evaluation.scoring",
    "evaluation.metrics.OwnNumber": "evaluation.results.OwnNumber",
    "evaluation.metrics.Scores": "evaluation.results.Scores",
    "evaluation.metrics.OWN_PREFIX": "evaluation.results.OWN_PREFIX",
    "evaluation.metrics.OWN_NAME": "evaluation.results.OWN_NAME",
    "evaluation.metrics.LARGEST_OWN_NUMBER": "evaluation.results.LARGEST_OWN_NUMBER",
    "scenario.settings": "scenario.protocol",
    "scenario.online.sampled_neighbourhood": "scenario.stream.sampled_neighbourhood",
    "methods.batching": "methods.parts.batching",
    "methods.distillation": "methods.parts.distillation",
    "methods.own_classes": "methods.parts.own_classes",
    "methods.shift": "methods.parts.shift",
    "methods.ridge_rows": "methods.parts.ridge_rows",
    "methods.ridge_sums": "methods.parts.ridge_sums",
    "methods.parts.batching": "methods.bare",
    "methods.parts.decoupled": "methods.bare",
    "methods.parts.distillation": "methods.gradient",
    "methods.parts.shift": "methods.gradient",
    "methods.parts.own_classes": "methods.anchoring",
    "methods.parts.own_classes.READING": "methods.anchoring.OWN_CLASSES_READING",
    "methods.parts.state_size": "methods.base",
    "methods.parts.fixed_rows": "methods.fixed_rows",
    "methods.parts.ridge_hops": "nn.rows",
    "methods.parts.ridge_rows": "nn.rows",
    "methods.parts.ridge_sums": "methods.ridge",
    "methods.replay.by_class": "methods.replay.base",
    "methods.replay.reweighting": "methods.replay.base",
    "methods.replay.byte_budget": "methods.replay.budget",
    "methods.replay.influence": "methods.er_gnn",
    "methods.replay.reservoir": "methods.er_random",
    "methods.replay.rewiring": "methods.dslr",
    "methods.replay.selection.buffer_size": "methods.replay.budget.buffer_size",
    "methods.replay.selection.coverage_order": "methods.dslr.coverage_order",
    "methods.replay.selection.Hops": "methods.sea_er.Hops",
    "methods.replay.selection.UNREACHED": "methods.sea_er.UNREACHED",
    "methods.replay.selection.k_center": "methods.sea_er.k_center",
    "methods.replay.selection.shorten_hops": "methods.sea_er.shorten_hops",
    "nn.contrastive": "methods.tpp",
    "nn.prompts": "methods.tpp",
    "nn.costs": "nn.backbone",
    "nn.inference": "nn.backbone",
    "nn.decoder": "methods.regnn.decoder",
    "nn.sampled_decoder": "methods.regnn.decoder",
    "nn.likelihood": "methods.regnn.network",
    "nn.regnn": "methods.regnn.network",
    "nn.positions": "methods.nosmog",
    "nn.operators.Sampler": "nn.sampling.Sampler",
    "nn.sampling.sample_neighbours": "methods.ssm.sample_neighbours",
    "nn.imported.Imported": "nn.imported.ImportedBackbone",
}
MOVED = {f"engine.{old}": f"engine.{new}" for old, new in _MOVED_IN_ENGINE.items()}
"""Where each module or name went. It may have moved on from there."""


def upgraded(tree: ast.Module) -> ast.Module:
    """Return `tree` with each import of a moved module or name pointing at its present place."""
    return ast.fix_missing_locations(_Imports().visit(tree))


def present_path(path: str) -> str:
    """Return the dotted path that the module or name at `path` has now."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        if moved := MOVED.get(".".join(parts[:length])):
            return present_path(".".join([moved, *parts[length:]]))
    return path


class _Imports(ast.NodeTransformer):
    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        """The path, as it was written, of each name that an import binds."""

    def visit_Import(self, node: ast.Import) -> ast.Import:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self._paths[alias.asname or top] = alias.name if alias.asname else top
            alias.name = present_path(alias.name)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.ImportFrom]:
        if node.level or not str(node.module).startswith("engine"):
            return [node]
        imports = []
        for alias in node.names:
            bound, path = alias.asname or alias.name, f"{node.module}.{alias.name}"
            self._paths[bound] = path
            module, _, name = present_path(path).rpartition(".")
            names = [ast.alias(name, None if name == bound else bound)]
            imports.append(ast.copy_location(ast.ImportFrom(module, names, 0), node))
        return imports

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Follow a path through a module, as in `engine.metrics.FAP`, to its present place."""
        root, *rest = ast.unparse(node).split(".")
        path = ".".join([self._paths.get(root, ""), *rest])
        is_plain = isinstance(node.ctx, ast.Load) and all(map(str.isidentifier, rest))
        if not is_plain or present_path(path) == path:
            return self.generic_visit(node)
        text = f"__import__('pkgutil').resolve_name({present_path(path)!r})"
        found = ast.parse(text, mode="eval").body
        for part in ast.walk(found):
            ast.copy_location(part, node)
        return found
