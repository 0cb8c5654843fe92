"""Record each task's seconds of training and of inference apart, and the model's parameters."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Add the columns, which stay empty for earlier runs."""
    op.add_column("task_result", sa.Column("train_seconds", sa.Float))
    op.add_column("task_result", sa.Column("inference_seconds", sa.Float))
    op.add_column("task_result", sa.Column("parameter_count", sa.Integer))
