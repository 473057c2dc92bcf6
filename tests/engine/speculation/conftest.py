from itertools import count

import pytest

from livepath.runtime.runner import Runner
from livepath.speculation import policy


@pytest.fixture
def insistent(monkeypatch):
    """Random drafts are seldom right, so left to itself the engine would soon stop making them."""
    monkeypatch.setattr(policy, "_MAX_THRESHOLD", 1e-300)


@pytest.fixture
def inject(monkeypatch, insistent):
    """Given the plain results, makes drafts go wrong at each place in turn, or at none."""

    def start(results):
        truths = [result.prompt_token_ids + result.outputs[0].token_ids for result in results]
        turns, draft = count(), Runner.draft

        def rigged(runner, batch):
            draft(runner, batch)
            for progress in (each for each in batch if each.wanted):
                known = len(progress.token_ids)
                truth = next(each for each in truths if each[:known] == progress.token_ids)
                ahead = (truth[known:] + [0] * progress.wanted)[: progress.wanted]
                wrong = next(turns) % (runner.speculator.max_drafts + 1)
                progress.drafting.tokens = [
                    (token + (place == wrong)) % 256 for place, token in enumerate(ahead)
                ]

        monkeypatch.setattr(Runner, "draft", rigged)

    return start
