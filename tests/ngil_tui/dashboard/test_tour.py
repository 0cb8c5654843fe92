"""One walk through the screens whose own tests are slow."""

import pytest

from engine.data.imported import save_imported
from tests.support.batches import named


@pytest.mark.slow
async def test_each_screen_opens(dashboard, ngil, small, own_data):
    save_imported("shop", named(small))
    ngil("run", "-m", "bare", "-d", "shop", "--epochs", 20, "--lr", 0.05, "--hidden", 8)
    walk = [
        (["R"], "doubted labels"),
        (["escape", "enter", "c", "enter"], "top features"),
        (["1", "E"], "ngil export run1"),
        (["escape", "t"], "note"),
        (["escape", "question_mark"], "Group by seed"),
        (["escape", "2"], "No jobs yet"),
        (["3"], "protocol=default"),
        (["4"], "Fine-tunes"),
    ]
    async with dashboard((160, 48)) as user:
        for keys, text in walk:
            await user.press(*keys)
            await user.sees(text)
