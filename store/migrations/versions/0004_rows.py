"""Record which rows of experiment files a run belongs to."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add the column."""
    op.add_column("run", sa.Column("table_rows", sa.JSON, nullable=False, server_default="[]"))
