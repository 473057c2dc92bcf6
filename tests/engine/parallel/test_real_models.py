"""Two served ranks against one, on trained weights."""

import httpx
import numpy as np
import pytest

from tests.engine.probes import served_metric, serving

pytestmark = pytest.mark.slow

# Of the log-probability of each token of the text. A near tie in a router can move a few much further.
MEAN_BOUND, LARGEST_BOUND = 0.02, 0.5
TEXTS = [
    "The library on Mill Street will close on Monday for repairs to its roof and heating. Books that are due "
    "during the closure may be returned to the box beside the main door, and no fines will be charged. The "
    "reading group will meet in the town hall until the work is finished.",
    "def fibonacci(n):\n    if n < 2:\n        return n\n    return fibonacci(n - 1) + fibonacci(n - 2)\n",
    "Water boils at a lower temperature on a mountain, because the air above it presses less. Cooks there "
    "must therefore leave eggs and pasta in the pot for longer, or use a pressure cooker.",
]
QUESTIONS = ["Why is the sky blue?", "Write a Python function that reverses a string."]


def observed(url):
    def post(route, **body):
        reply = httpx.post(f"{url}/v1/{route}", json=body | {"temperature": 0}, timeout=600)
        return reply.raise_for_status().json()["choices"]

    scored = post("completions", prompt=TEXTS, echo=True, logprobs=1, max_tokens=0)
    scores = np.concatenate([choice["logprobs"]["token_logprobs"][1:] for choice in scored])
    assert np.isfinite(scores).all()
    answers = [
        post("chat/completions", messages=[{"role": "user", "content": each}], max_tokens=32)[0]["message"]
        for each in QUESTIONS
    ]
    return scores, answers


@pytest.mark.parametrize(
    "model", ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
)
def test_two_ranks_agree_with_one(model):
    with serving("serve", model) as url:
        expected, answers = observed(url)
        whole = served_metric(url, "livepath:weight_bytes")
    with serving("serve", model, "-tp", 2) as url:
        actual, shared_answers = observed(url)
        shares = [served_metric(url, "livepath:rank_weight_bytes", rank=rank) / whole for rank in "01"]
    errors = np.abs(actual - expected)
    same = sum(one == two for one, two in zip(answers, shared_answers, strict=True))
    print(f"Over {len(errors)} tokens they differ by {errors.mean():.2g}, and at most {errors.max():.2g}.")
    print(f"{same} of {len(answers)} greedy answers are the same.")
    print(f"The ranks hold {shares[0]:.1%} and {shares[1]:.1%} of {whole:,.0f} bytes.")
    assert errors.mean() < MEAN_BOUND and errors.max() < LARGEST_BOUND
    assert all(0.45 < share < 0.55 for share in shares)
